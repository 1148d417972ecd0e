"""The experiments of `underwatch eval`.

`registry` lists them, and each is a module or a package of that name. `frame` runs and reports
them. The other modules are what they measure with: underwatch as a subject (`monitor`, `command`,
`unprinted`, `tracers`, `qemus`), what a guest does meanwhile (`workloads`, `programs`, `runner`),
and the statistics (`paired`).
"""
