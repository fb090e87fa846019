// Quarto's search asks Fuse.js, which ranks a short API entry above the chapter that defines a term.
// This stands in for it: a name leads to its entry, and a term of the glossary to its chapter.
const WEIGHTS = [[/^appendix/, 0.15], [/\/(api|glossary|bibliography)\./, 0.3], [/^guide|^gallery/, 0.6], [/./, 1]];
// Case, accents, hyphens and the American -ize make no difference.
const plain = text => text.toLowerCase().normalize("NFD").replace(/\p{M}/gu, "")
  .replaceAll("’", "'").replace(/iz(?=[aei])/g, "is").replace(/[-–\s]+/g, " ").trim();

function score({href, title, heading, text, terms}, typed) {
  const query = plain(typed);
  const whole = `${title} ${heading} ${text}`;
  const count = (text, words) => text.split(words).length - 1;
  // An experiment is named by a common word, such as "bias". "MoMReg" can only start a name.
  const entry = /api\.html#(?!experiments)/.test(href);
  const named = entry * ((heading === query) + (/\w[A-Z_]/.test(typed) && heading.startsWith(query)));
  const defined = terms.includes(query) ? 2 : +terms.some(term => ` ${term} `.includes(` ${query} `));
  const matches = query.split(" ").every(word => whole.includes(word));
  const relevance = 2 * count(title, query) + 3 * count(heading, query) + Math.log(2 + count(text, query));
  const phrase = whole.includes(query) ? 1 : 0.05;  // or only its words, apart
  const weight = phrase * WEIGHTS.find(([place]) => place.test(href))[1];
  return 1000 * named + (matches ? 100 * defined + weight * relevance : heading ? 0 : 100 * defined);
}

window.Fuse = class {
  sections = [];
  add(item) {
    const [title, heading, text] = [item.title, item.section, item.text].map(plain);
    this.sections.push({item, href: item.href, title, heading, text, terms: item.terms.map(plain)});
  }
  search(query, {limit}) {
    const seen = new Set();
    return this.sections
      .map(section => ({item: section.item, score: score(section, query)}))
      .filter(hit => hit.score > 0)
      .sort((a, b) => b.score - a.score)
      .filter(({item, score}) => {  // the best section of each page, and every name
        const page = item.href.split("#")[0];
        return (score >= 1000 || !seen.has(page)) && seen.add(page);
      })
      .slice(0, limit);
  }
};

// Quarto folds all sections of the sidebar alike. The parts of the syllabus stay open.
for (const part of document.querySelectorAll(".sidebar-section.depth1")) {
  if (!/\/\d_\w+\/\w+\.html$/.test(part.querySelector("a[href]").pathname)) continue;
  part.classList.add("show");
  for (const toggle of part.previousElementSibling.querySelectorAll("[data-bs-toggle]")) {
    toggle.classList.remove("collapsed");
    toggle.ariaExpanded = "true";
  }
}

// A copied example holds its code, without the lines that show its output.
document.addEventListener("copy", event => {
  const {value} = event.target;  // the copy button copies from a hidden text area
  if (!value?.includes("\n#> ")) return;
  event.clipboardData.setData("text/plain", value.replace(/\n#>.*/g, ""));
  event.preventDefault();
});

// What is too wide for the screen says so. A table in the text becomes a list of its rows instead,
// as do those of the thesis page, so that our figures stay beside the published ones.
const fit = new ResizeObserver(changes => requestAnimationFrame(() => {
  for (const {target} of changes) {
    for (const box of target.querySelectorAll(".table, .katex-display")) {
      box.classList.remove("wide", "stacked");
      if (box.scrollWidth <= box.clientWidth + 2) continue;
      const listed = !box.closest(".cell") || location.pathname.endsWith("/thesis.html");
      const stack = box.matches(".table") && listed && innerWidth < 700;
      if (stack) for (const cell of box.querySelectorAll("td")) {
        cell.dataset.label = box.tHead?.rows[0].cells[cell.cellIndex].innerText ?? "";
      }
      box.classList.add(stack ? "stacked" : "wide");
    }
  }
}));
addEventListener("load", () => fit.observe(document.querySelector("main")));
