# These targets need no toolchain, whose download takes gigabytes.
matrix:
  platform: [ubuntu2404]
  bazel: [7.x, 9.x]
tasks:
  build_the_module:
    name: Build the module
    platform: ${{ platform }}
    bazel: ${{ bazel }}
    build_targets:
      - "@rules_repro//repro:defs"
      - "@rules_repro//repro:engine"
