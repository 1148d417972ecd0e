"use strict";
// The call list. Its rows lie in the page as gzip chunks. A search runs over each chunk's text, and
// only the rows of one page ever become elements, always through textContent.
(() => {
  const PAGE = 25;
  const part = (id) => document.getElementById(id);
  if (!part("rows")) return;

  let total = 0;
  const chunks = [...document.querySelectorAll("script[data-rows]")].map((element) => {
    const first = total;
    total += Number(element.dataset.rows);
    return { element, first, rows: total - first, text: null };
  });

  function textOf(chunk) {
    if (!chunk.text) {
      const packed = atob(chunk.element.textContent);
      const bytes = new Uint8Array(packed.length);
      for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
      const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
      chunk.text = new Response(stream).text();
    }
    return chunk.text;
  }

  const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

  // Patterns that a row must all match, or none when every row is wanted.
  function patterns() {
    const pid = part("pid").value.trim();
    return [
      ...part("search").value.split(/\s+/).filter(Boolean).map(literal),
      pid && `^[^\\t]*\\t${literal(pid)}\\t`,
      part("category").value && `\\t${part("category").value}\\t`,
      part("failed").checked && " = -1 E[^\"\\n]*$",
      part("flagged")?.checked && "\\t(anonymous|mismatch)\\t",
    ].filter(Boolean).map((source) => new RegExp(source, "im"));
  }

  // The numbers of the rows that match. The first pattern skips ahead, and the rest check its finds.
  function matching(text, [leading, ...others]) {
    const finder = new RegExp(leading.source, "gim");
    const found = [];
    let row = 0, start = 0, end = text.indexOf("\n");
    for (let match; (match = finder.exec(text)); finder.lastIndex = end + 1) {
      while (end >= 0 && end < match.index) {
        row++;
        start = end + 1;
        end = text.indexOf("\n", start);
      }
      if (end < 0) break;
      if (others.every((pattern) => pattern.test(text.slice(start, end)))) found.push(row);
    }
    return Uint32Array.from(found);
  }

  // `found` has the matching rows of each chunk searched so far, and is null without a filter.
  let view = { found: null, count: total, done: true };
  let page = 0, drawings = 0;

  async function rowsOfPage() {
    const rows = [];
    let skip = page * PAGE;
    for (const [at, chunk] of chunks.entries()) {
      const found = view.found?.[at];
      const count = view.found ? found?.length ?? 0 : chunk.rows;
      if (skip < count && rows.length < PAGE) {
        const lines = (await textOf(chunk)).split("\n");
        for (; skip < count && rows.length < PAGE; skip++) {
          const row = found ? found[skip] : skip;
          rows.push([chunk.first + row + 1, ...lines[row].split("\t")]);
        }
      }
      skip = Math.max(0, skip - count);
    }
    return rows;
  }

  function element(name, className, text) {
    return Object.assign(document.createElement(name), { className, textContent: text });
  }

  function rowElement([number, time, pid, category, origin, text]) {
    const name = text.match(/^\w*/)[0];
    const call = element("td", "text", "");
    call.append(element("b", category, name), text.slice(name.length));
    if (origin === "anonymous" || origin === "mismatch") {
      call.append(" ", element("span", "tag suspicious", origin));
    }
    const row = element("tr", "", "");
    row.append(...[number, time, pid].map((value) => element("td", "num dim", value)), call);
    return row;
  }

  async function draw() {
    const drawing = ++drawings;
    const { count, done, found } = view;
    const pages = Math.max(1, Math.ceil(count / PAGE));
    page = Math.max(0, Math.min(page, pages - 1));
    const rows = await rowsOfPage();
    if (drawing !== drawings) return;
    const [matches, all, last] = [count, total, pages].map((it) => it.toLocaleString("en"));
    part("rows").replaceChildren(...rows.map(rowElement));
    part("status").textContent = !done ? `Searching: ${matches} so far`
      : `${found ? `${matches} of ${all}` : all} calls, on ${last} page${pages > 1 ? "s" : ""}`;
    part("page").value = page + 1;
    part("previous").disabled = page === 0;
    part("next").disabled = page === pages - 1;
  }

  async function search() {
    const wanted = patterns();
    const mine = wanted.length ? { found: [], count: 0, done: false } : { found: null, count: total };
    [view, page] = [mine, 0];
    let shown = performance.now();
    for (const [at, chunk] of wanted.length ? chunks.entries() : []) {
      chunks.slice(at, at + 4).forEach(textOf);
      const text = await textOf(chunk);
      if (view !== mine) return;
      mine.found.push(matching(text, wanted));
      mine.count += mine.found[at].length;
      if (performance.now() - shown > 50) {
        await draw();
        await new Promise((resume) => setTimeout(resume));
        shown = performance.now();
      }
    }
    mine.done = true;
    if (view === mine) await draw();
  }

  function turnTo(wanted) {
    page = wanted;
    draw();
  }

  for (const id of ["search", "pid", "category", "failed", "flagged"]) {
    part(id)?.addEventListener("input", search);
  }
  part("previous").addEventListener("click", () => turnTo(page - 1));
  part("next").addEventListener("click", () => turnTo(page + 1));
  part("page").addEventListener("change", ({ target }) => {
    turnTo((parseInt(target.value.replace(/\D/g, ""), 10) || 1) - 1);
  });
  draw();
})();
