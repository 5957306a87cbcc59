"""Values as people and their tools write them: what the reader of files and the intake share."""
