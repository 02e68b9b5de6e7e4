site_name: sdepf
site_description: Likelihoods and fits for mixed-effects stochastic differential equations
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [tables, {toc: {permalink: true}}]
validation: {anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - nonlinear.md
  - Writing a model: [models.md, effects.md, events.md, data.md, dosing.md]
  - Computing: [likelihood.md, strategies.md, steps.md, diagnostics.md, scaling.md]
  - Analysing: [fitting.md, inference.md, adequacy.md, subjects.md, sampling.md]
  - Reference: [migrating.md, methods.md, limits.md, benchmarks.md, architecture.md, thresholds.md, api.md]
