# Zensical reads this file. Build with docs/build.py, which adds the pages from outside docs/.
site_name: privagg
site_description: Differentially private medians, quantiles and majority votes
use_directory_urls: false  # so that the built site opens from a directory

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: false  # reference.md turns it on for the classes that users construct
            separate_signature: true
            show_bases: false
            show_overloads: false
            inherited_members: [to_frame, to_dict, write]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            line_length: 88
            filters: ["!^_", "!^build_summary$"]
            docstring_options: {warn_missing_types: false}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Statistics:
      - tables.md
      - quantiles.md
      - publishing.md
      - median.md
      - clustering.md
      - median-methods.md
  - Votes and models:
      - majority.md
      - teachers.md
      - votes.md
      - labels.md
      - integrations.md
      - pytorch.md
  - Privacy:
      - privacy.md
      - ledger.md
  - Input:
      - Arrays and frames: data.md
      - files.md
      - dask.md
      - databases.md
  - Look up:
      - reference.md
      - cli.md
      - benchmarks.md
      - changelog.md
      - example-data.md
  - Papers:
      - papers/majority.md
      - papers/median.md
  - Maintainers:
      - contributing.md
      - architecture.md
      - Proofs:
          - proofs/noise.md
          - proofs/release.md
          - proofs/ledger.md
          - proofs/files.md
          - proofs/rows.md
          - proofs/tables.md
          - proofs/selection.md
          - proofs/cap.md
          - proofs/totals.md
          - proofs/quantiles.md
          - proofs/intervals.md
          - proofs/histogram.md
          - proofs/adaptive-median.md
          - proofs/clustering.md
          - proofs/radius.md
          - proofs/center.md
          - proofs/stable-sgd.md
          - proofs/noisy-descent.md
          - proofs/majority.md
          - proofs/majority-curves.md
          - proofs/votes.md
          - proofs/smoothing.md
          - proofs/shards.md
