site_name: gridtrain
use_directory_urls: false  # so that the site opens as files
theme:
  name: readthedocs
  highlightjs: false  # which would load from the network
hooks: [scripts/mkdocs_hooks.py]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
extra_css: [docs/site.css]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            docstring_options: {warn_missing_types: false}
nav:
  - Start: [README.md, docs/tutorial.md, docs/recipes.md]
  - Reference:
      - docs/reference.md
      - docs/keys.md
      - docs/api.md
      - docs/sweeps.md
      - docs/python.md
      - docs/config.md
      - docs/objective.md
      - docs/models.md
      - docs/scores.md
      - docs/training.md
      - docs/data.md
      - docs/results.md
      - docs/report.md
      - docs/studies.md
      - docs/search.md
      - docs/population.md
      - docs/runs.md
      - docs/export.md
      - docs/scaling.md
  - Background:
      - docs/verdict.md
      - docs/performance.md
      - docs/published.md
      - docs/architecture.md
      - docs/format.md
      - CONTRIBUTING.md
      - CHANGELOG.md
