"""`DIR/report.json` and `DIR/report.html`: workers `observe` the main pass, and the driver `compose`s the report."""
