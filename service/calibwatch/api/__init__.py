"""HTTP: events in; reports, calibrators, metrics and the web page out."""
