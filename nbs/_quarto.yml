project:
  type: website
  output-dir: _docs
  resources: [katex/]

website:
  title: kernelthesis
  page-navigation: true
  search: {location: sidebar, type: overlay}
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - {text: Start here, href: index.ipynb}
      - {section: Guide, contents: guide/*.ipynb}
      - {section: Foundations, contents: 0_foundations/*.ipynb}
      - {section: I. Kernel autoencoders, contents: 1_autoencoders/*.ipynb}
      - {section: II. Regression by duality, contents: 2_duality/*.ipynb}
      - {section: III. Median-of-means, contents: 3_median_of_means/*.ipynb}
      - {section: IV. Biased samples, contents: 4_sample_bias/*.ipynb}
      - {section: Experiments, contents: 5_experiments/*.ipynb}
      - section: Under the hood
        contents:
          - {section: Foundations, contents: 0_foundations/internals/*.ipynb}
          - {section: Autoencoders, contents: 1_autoencoders/internals/*.ipynb}
          - {section: Regression, contents: 2_duality/internals/*.ipynb}
          - {section: Biased samples, contents: 4_sample_bias/internals/*.ipynb}
          - {section: Benchmark suites, contents: 5_experiments/benchmarks/*.ipynb}
          - {section: Plots, contents: 5_experiments/plots/*.ipynb}

lang: en-GB

format:
  html:
    # Neither this theme nor KaTeX, which `make docs` copies in, fetches anything from the web.
    theme: [default, theme.scss]
    html-math-method: {method: katex, url: /katex/}
    highlight-style: github
    code-copy: hover
    toc: true
    toc-depth: 2
    grid: {sidebar-width: 300px, body-width: 880px, margin-width: 230px}
