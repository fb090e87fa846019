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
      - {section: I. Regression by duality, contents: 1_duality/*.ipynb}
      - {section: II. Kernel autoencoders, contents: 2_autoencoders/*.ipynb}
      - {section: III. Median-of-means, contents: 3_median_of_means/*.ipynb}
      - {section: IV. Biased samples, contents: 4_sample_bias/*.ipynb}
      - {section: Experiments, contents: 5_experiments/*.ipynb}
      - section: Appendix
        contents:
          - {section: Core, contents: appendix/core/*.ipynb}
          - {section: Solvers, contents: appendix/solvers/*.ipynb}
          - {section: Models, contents: appendix/model/*.ipynb}
          - {section: Model choice, contents: appendix/selection/*.ipynb}
          - {section: Autoencoders, contents: appendix/autoencoder/*.ipynb}
          - {section: Biased samples, contents: appendix/bias/*.ipynb}
          - {section: Benchmark suites, contents: appendix/benchmarks/*.ipynb}
          - {section: Plots, contents: appendix/plots/*.ipynb}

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
