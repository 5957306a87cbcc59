"""Whether the map is wrong, by how much, and the incidents that say so."""
