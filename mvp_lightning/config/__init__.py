"""Options, the stacking of configs, and what `auto` becomes."""
