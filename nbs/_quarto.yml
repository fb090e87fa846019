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
      - section: Guide
        contents:
          - guide/10_start.ipynb
          - guide/20_methods.ipynb
          - guide/25_sizes.ipynb
          - guide/40_limits.ipynb
          - guide/50_benchmarks.ipynb
          - guide/90_api.ipynb
      - {section: Foundations, contents: 0_foundations/*.ipynb}
      - {section: I. Regression by duality, contents: 1_duality/*.ipynb}
      - {section: II. Kernel autoencoders, contents: 2_autoencoders/*.ipynb}
      - {section: III. Median-of-means, contents: 3_median_of_means/*.ipynb}
      - {section: IV. Biased samples, contents: 4_sample_bias/*.ipynb}
      - {text: Perspectives, href: perspectives.ipynb}
      - {section: Experiments, contents: 5_experiments/*.ipynb}
      - section: Reference
        contents:
          - guide/60_thesis.ipynb
          - guide/30_notation.ipynb
          - guide/70_glossary.ipynb
          - guide/80_bibliography.ipynb
      - "---"  # no "next page" leads across this line
      - section: Appendix
        contents:
          - {section: Core, contents: appendix/core/*.ipynb}
          - {section: Reading tables, contents: appendix/data/*.ipynb}
          - {section: Tables, contents: appendix/tables/*.ipynb}
          - {section: Median-of-means, contents: appendix/mom/*.ipynb}
          - {section: Saved models, contents: appendix/migrations/*.ipynb}
          - {section: Kernels, contents: appendix/kernels/*.ipynb}
          - {section: Losses, contents: appendix/losses/*.ipynb}
          - {section: Outputs, contents: appendix/features/*.ipynb}
          - {section: Solvers, contents: appendix/solvers/*.ipynb}
          - {section: Models, contents: appendix/model/*.ipynb}
          - {section: Model choice, contents: appendix/selection/*.ipynb}
          - {section: Autoencoders, contents: appendix/autoencoder/*.ipynb}
          - {section: Biased samples, contents: appendix/bias/*.ipynb}
          - {section: Benchmark suites, contents: appendix/benchmarks/*.ipynb}
          - {section: Plots, contents: appendix/plots/*.ipynb}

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
