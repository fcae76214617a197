
"use strict";
// Search, sorting and paging for the table of rows. Users' text enters the page as text only.
(async () => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("row-data").textContent);
  const table = byId("row-table");
  const lineCount = data.rows * data.perRow;
  const ranks = Array.from({ length: data.reasons }, (_, rank) => rank);

  // Each packed column holds all first bytes, then all second bytes, and so on.
  async function inflate(text) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length).map((_, k) => binary.charCodeAt(k));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  }

  function numbersOf(planes) {
    return new Float64Array(lineCount).map((_, line) => {
      let folded = 0;
      for (let k = planes.length - lineCount + line; k >= 0; k -= lineCount) {
        folded = folded * 256 + planes[k];
      }
      return folded % 2 ? -(folded + 1) / 2 : folded / 2;
    });
  }

  function textsOf(planes) {
    const decoder = new TextDecoder();
    const bytes = new Uint8Array(planes.length / data.rows);
    return Array.from({ length: data.rows }, (_, row) => {
      let size = 0;
      while (size < bytes.length && (bytes[size] = planes[size * data.rows + row])) size++;
      return decoder.decode(bytes.subarray(0, size));
    });
  }

  const labels = textsOf(await inflate(data.labels));
  const columns = {};
  for (const [name, text] of Object.entries(data.columns)) {
    columns[name] = numbersOf(await inflate(text));
  }
  const rowOf = (line) => Math.floor(line / data.perRow);
  const hasOutputs = data.outputs.length > 1;

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  }

  function mark(sign, title) {
    return Object.assign(element("abbr", "mark", sign), { title });
  }

  const digits = new Intl.NumberFormat("en-US", {
    minimumFractionDigits: data.decimals,
    maximumFractionDigits: data.decimals,
  });

  function numberText(units, plus) {
    const sign = units < 0 ? "−" : units > 0 ? plus : "";
    return sign + digits.format(Math.abs(units) / 10 ** data.decimals) + data.suffix;
  }

  function reasonCell(line, rank) {
    const feature = columns[`feature${rank}`][line];
    if (feature < 0) return element("td", "reason");
    const units = columns[`value${rank}`][line];
    const value = element("span", units < 0 ? "value lowers" : "value", numberText(units, "+"));
    const reason = element("td", "reason", value, " ", element("bdi", "", data.features[feature]));
    if (columns[`uncertain${rank}`][line]) reason.append(mark("?", "This rank is uncertain"));
    return reason;
  }

  function tableRow(line) {
    const label = element("th", "", element("bdi", "", labels[rowOf(line)]));
    label.scope = "row";
    if (columns.unconverged[line]) label.append(mark("!", "This row did not converge"));
    return element(
      "tr",
      "",
      label,
      ...(hasOutputs ? [element("td", "", data.outputs[columns.output[line]])] : []),
      element("td", "number", numberText(columns.prediction[line], "")),
      ...ranks.map((rank) => reasonCell(line, rank)),
    );
  }

  // Each name's place in the order that a reader expects: 9 before 10, and -2 before -1.
  function placesOf(names) {
    const numeric = names.every((name) => /^-?\d{1,15}(\.\d+)?$/.test(name));
    const keys = numeric ? names.map(Number) : names;
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const places = new Uint32Array(names.length);
    const order = Array.from(names.keys()).sort((a, b) => compare(keys[a], keys[b]));
    order.forEach((position, place) => (places[position] = place));
    return places;
  }

  let labelPlaces;
  function comparison(key) {
    if (key === "label") {
      labelPlaces ??= placesOf(labels);
      return (a, b) => labelPlaces[rowOf(a)] - labelPlaces[rowOf(b)];
    }
    const column = columns[key];
    if (key !== "output") return (a, b) => column[a] - column[b];
    const places = placesOf(data.outputs);
    return (a, b) => places[column[a]] - places[column[b]];
  }

  const everyLine = Array.from({ length: lineCount }, (_, line) => line);
  let sorted = everyLine;
  let matching = everyLine;
  let page = 0;
  let smallLabels;

  function show() {
    const first = page * data.pageLines;
    const lines = matching.slice(first, first + data.pageLines);
    const whole = (count) => count.toLocaleString("en-US");
    const query = byId("row-search").value.trim();
    table.tBodies[0].replaceChildren(...lines.map(tableRow));
    byId("row-status").textContent = lines.length
      ? `Lines ${whole(first + 1)} to ${whole(first + lines.length)} of ${whole(matching.length)}` +
        (query ? ` that match “${query}”.` : ".")
      : `No line matches “${query}”.`;
    byId("row-previous").disabled = page === 0;
    byId("row-next").disabled = first + data.pageLines >= matching.length;
  }

  function search() {
    const query = byId("row-search").value.trim().toLowerCase();
    const holdsQuery = (name) => name.toLowerCase().includes(query);
    const features = data.features.map(holdsQuery);
    const outputs = data.outputs.map((name) => hasOutputs && holdsQuery(name));
    const reasons = ranks.map((rank) => columns[`feature${rank}`]);
    smallLabels ??= labels.map((label) => label.toLowerCase());
    matching = sorted.filter(
      (line) =>
        smallLabels[rowOf(line)].includes(query) ||
        outputs[columns.output[line]] ||
        reasons.some((reason) => features[reason[line]]),
    );
    if (query && sorted === everyLine) {
      // Whoever searches for row 12 wants it before rows 112 and 120.
      const isNamed = (line) => smallLabels[rowOf(line)] === query;
      matching.sort((a, b) => isNamed(b) - isNamed(a));
    }
    page = 0;
    show();
  }

  const headings = Array.from(table.tHead.rows[0].cells);
  for (const heading of headings) {
    const button = element("button", "", ...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const ascending = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const compare = comparison(heading.dataset.key);
      sorted = everyLine.slice().sort(ascending ? compare : (a, b) => compare(b, a));
      search();
    });
  }
  for (const [id, step] of [["row-previous", -1], ["row-next", 1]]) {
    byId(id).addEventListener("click", () => {
      page += step;
      show();
    });
  }
  byId("row-search").addEventListener("input", search);
  show();
  byId("row-controls").hidden = false;
})();
