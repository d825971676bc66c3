site_name: eirm
site_description: Explanatory item response models and test fairness
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Start: index.md
  - Data and models:
      - data.md
      - formulas.md
      - models.md
      - irt.md
      - checks.md
  - Fairness:
      - dif.md
      - explanatory-dif.md
      - observed-score-methods.md
      - report.md
  - Tools:
      - plots.md
      - command-line.md
      - simulation.md
      - power.md
  - Reference:
      - coming-from-r.md
      - validation.md
      - benchmarks.md
      - limits.md
      - api.md
      - architecture.md
