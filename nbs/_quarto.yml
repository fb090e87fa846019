project:
  type: website
  output-dir: _docs
  resources: [katex/, site.js]

website:
  title: kernelthesis
  page-navigation: true
  search: {location: sidebar, type: overlay}
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - {text: Start here, href: index.ipynb}
      - {section: Gallery, contents: gallery/*.ipynb}
      - {section: Guide, contents: guide/*.ipynb}
      - {section: Foundations, contents: 0_foundations/*.ipynb}
      - {section: I. Autoencoders, contents: 1_autoencoders/*.ipynb}
      - {section: II. Duality, contents: 2_duality/*.ipynb}
      - {section: III. Median-of-means, contents: 3_median_of_means/*.ipynb}
      - {section: IV. Biased samples, contents: 4_sample_bias/*.ipynb}
      - {section: Beyond the thesis, contents: 5_beyond/*.ipynb}
      - "---"  # no "next page" leads across this line
      - section: Reference
        contents:
          - {section: Kernels, contents: appendix/kernels/*.ipynb}
          - {section: Losses, contents: appendix/losses/*.ipynb}
          - {section: Features and decoding, contents: appendix/features/*.ipynb}
          - {section: Autoencoders, contents: appendix/autoencoder/*.ipynb}
          - {section: Regression by duality, contents: appendix/duality/*.ipynb}
          - {section: Solvers, contents: appendix/solvers/*.ipynb}
          - {section: Model selection, contents: appendix/selection/*.ipynb}
          - {section: Median-of-means, contents: appendix/mom/*.ipynb}
          - {section: Biased samples, contents: appendix/bias/*.ipynb}
          - {section: Models of tables, contents: appendix/tables/*.ipynb}
          - {section: Reading tables, contents: appendix/data/*.ipynb}
          - {section: Experiments, contents: appendix/experiments/*.ipynb}
          - {section: Benchmarks, contents: appendix/benchmarks/*.ipynb}
          - {section: Plots, contents: appendix/plots/*.ipynb}
          - {section: What estimators share, contents: appendix/model/*.ipynb}
          - {section: Numerical tools and checks, contents: appendix/core/*.ipynb}
          - appendix/migrations/00_migrations.ipynb

lang: en-GB
bibliography: references.bib  # `make docs` merges it from _bib/
link-citations: true

format:
  html:
    # Neither this theme nor KaTeX, which `make docs` copies in, fetches anything from the web.
    theme: {light: [default, theme.scss], dark: [default, theme.scss, dark.scss]}
    respect-user-color-scheme: true
    include-after-body: {text: <script src="/site.js"></script>}
    html-math-method: {method: katex, url: /katex/}
    highlight-style: github
    code-copy: hover
    toc: true
    toc-depth: 2
    grid: {sidebar-width: 300px, body-width: 880px, margin-width: 230px}
