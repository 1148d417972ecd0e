"""The experiments of `underwatch eval`. `frame` runs and reports those that `registry` lists."""
