
"use strict";
// The table of rows, and each row's details. Users' text enters the page as text only.
(async () => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("row-data").textContent);
  const table = byId("row-table");
  const dialog = document.body.appendChild(byId("row-details"));
  const lineCount = data.rows * data.perRow;
  const range = (length) => Array.from({ length }, (_, k) => k);
  const ranks = range(data.ranks);
  const hasOutputs = data.outputs.length > 1;
  // The most lines in a printout of the whole report, and in one of the table alone.
  const PRINTED_WITH_REPORT = 1000;
  const PRINTED_ALONE = 20000;

  // Each packed column holds all first bytes, then all second bytes, and so on.
  async function inflate(text) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length).map((_, k) => binary.charCodeAt(k));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  }

  async function unpackNumbers(packed, countOf = () => lineCount) {
    const unpacked = {};
    for (const [name, text] of Object.entries(packed)) {
      const [planes, count] = [await inflate(text), countOf(name)];
      unpacked[name] = new Float64Array(count).map((_, item) => {
        let folded = 0;
        for (let k = planes.length - count + item; k >= 0; k -= count) {
          folded = folded * 256 + planes[k];
        }
        return folded % 2 ? -(folded + 1) / 2 : folded / 2;
      });
    }
    return unpacked;
  }

  async function unpackTexts(text, count) {
    const [planes, decoder] = [await inflate(text), new TextDecoder()];
    const bytes = new Uint8Array(planes.length / count);
    return range(count).map((item) => {
      let size = 0;
      while (size < bytes.length && (bytes[size] = planes[size * count + item])) size++;
      return decoder.decode(bytes.subarray(0, size));
    });
  }

  const labels = await unpackTexts(data.labels, data.rows);
  const columns = await unpackNumbers(data.columns);
  const reasonsByDirection = {};
  for (const [direction, packed] of Object.entries(data.reasons)) {
    reasonsByDirection[direction] = await unpackNumbers(packed);
  }
  Object.assign(columns, reasonsByDirection[data.direction]);
  const [featureCount, outputCount] = [data.features.length, data.outputs.length];
  const valueCount = featureCount * outputCount;
  const perRow = { positions: 1, codes: featureCount, values: valueCount, reaches: valueCount };
  const details = await unpackNumbers(
    data.details.numbers,
    (name) => data.details.rows * (perRow[name] ?? outputCount),
  );
  const dataTexts = await unpackTexts(data.details.texts, data.details.textCount);
  const detailsOf = new Map(Array.from(details.positions, (row, place) => [row, place]));
  const rowOf = (line) => Math.floor(line / data.perRow);

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  }

  const mark = (sign, title) => Object.assign(element("abbr", "mark", sign), { title });
  const rowHeading = (...parts) => Object.assign(element("th", "", ...parts), { scope: "row" });
  const named = (name, text) => [
    element("bdi", "", name),
    ...(text ? [" ", element("bdi", "data", text)] : []),
  ];
  const whole = (count) => count.toLocaleString("en-US");
  const digits = new Intl.NumberFormat("en-US", {
    minimumFractionDigits: data.decimals,
    maximumFractionDigits: data.decimals,
  });

  function numberText(units, plus = "") {
    const sign = units < 0 ? "−" : units > 0 ? plus : "";
    return sign + digits.format(Math.abs(units) / 10 ** data.decimals) + data.suffix;
  }

  function reasonCell(line, rank) {
    const of = (name) => columns[name + rank][line];
    if (of("feature") < 0) return element("td", "reason");
    const what = named(data.features[of("feature")], data.missing[of("missing")]);
    if (of("uncertain")) what.push(mark("?", "This rank is uncertain"));
    return element(
      "td",
      "reason",
      element("span", of("value") < 0 ? "value lowers" : "value", numberText(of("value"), "+")),
      ...(of("reach") ? [" ", element("span", "reach", `± ${numberText(of("reach"))}`)] : []),
      " ",
      element("span", "what", ...what),
    );
  }

  function tableRow(line) {
    const kind = detailsOf.has(rowOf(line)) ? "detailed" : "";
    const label = rowHeading(element("button", kind, ...named(labels[rowOf(line)])));
    if (columns.unconverged[line]) label.append(mark("!", "This row did not converge"));
    return element(
      "tr",
      "",
      label,
      ...(hasOutputs ? [element("td", "", ...named(data.outputs[columns.output[line]]))] : []),
      element("td", "number", numberText(columns.prediction[line])),
      ...ranks.map((rank) => reasonCell(line, rank)),
    );
  }

  // The same lines as the macro `chart` writes.
  function waterfall(place, output) {
    const at = place * outputCount + output;
    const steps = data.features.map((name, feature) => {
      const cell = place * featureCount + feature;
      const [value, reach] = [details.values, details.reaches].map((all) => all[cell * outputCount + output]);
      return { name, value, reach, text: dataTexts[details.codes[cell]] };
    });
    const remainder = details.remainders[at];
    if (remainder) steps.push({ name: data.remainder, value: remainder, reach: 0 });
    steps.sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
    const level = (name, end) => ({ name, kind: "level", start: end, end, reach: 0, number: numberText(end) });
    let reached = details.bases[at];
    const lines = [
      level("Base value", reached),
      ...steps.map((step) => ({
        ...step,
        kind: step.value < 0 ? "lowers" : "raises",
        start: reached,
        end: (reached += step.value),
        number: numberText(step.value, "+") + (step.reach ? ` ± ${numberText(step.reach)}` : ""),
      })),
      level("Prediction", details.predictions[at]),
    ];
    const low = lines.reduce((least, line) => Math.min(least, line.end - line.reach), Infinity);
    const span = lines.reduce((most, line) => Math.max(most, line.end + line.reach - low), 1);
    return lines.map(({ name, text, kind, start, end, reach, number }) => {
      const track = element("td", "track", element("span", "bar"));
      if (reach) track.append(element("span", "whisker"));
      for (const [key, size] of Object.entries({ start: start - low, end: end - low, reach })) {
        track.style.setProperty(`--${key}`, `${(100 * size) / span}%`);
      }
      return element("tr", kind, rowHeading(...named(name, text)), track, element("td", "number", number));
    });
  }

  // Each name's place in the order that a reader expects: 9 before 10, and -2 before -1.
  function placesOf(names) {
    const numeric = names.every((name) => /^-?\d{1,15}(\.\d+)?$/.test(name));
    const keys = numeric ? names.map(Number) : names;
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const places = new Uint32Array(names.length);
    const order = range(names.length).sort((a, b) => compare(keys[a], keys[b]));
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

  let sorted = range(lineCount);
  let matching = sorted;
  let page = 0;
  let opened = 0;
  let smallLabels;

  function show(first = page * data.pageLines, count = data.pageLines) {
    const lines = matching.slice(first, first + count);
    const query = byId("row-search").value.trim();
    const output = byId("row-output").value;
    const where = output ? ` for the output “${data.outputs[output]}”` : "";
    table.tBodies[0].replaceChildren(...lines.map(tableRow));
    byId("row-status").textContent = lines.length
      ? `Lines ${whole(first + 1)} to ${whole(first + lines.length)} of ${whole(matching.length)}` +
        `${where}${query ? ` that match “${query}”` : ""}.`
      : `No line${where} ${query ? `matches “${query}”` : "is in the table"}.`;
    byId("row-previous").disabled = page === 0;
    byId("row-next").disabled = first + count >= matching.length;
    byId("row-print").disabled = !lines.length;
    byId("row-print").textContent =
      matching.length > PRINTED_ALONE
        ? `Print the first ${whole(PRINTED_ALONE)}`
        : `Print all ${whole(matching.length)}`;
  }

  function filter() {
    const query = byId("row-search").value.trim().toLowerCase();
    const output = byId("row-output").value;
    const holdsQuery = (name) => name.toLowerCase().includes(query);
    const features = data.features.map(holdsQuery);
    const outputs = data.outputs.map((name) => hasOutputs && holdsQuery(name));
    const reasons = ranks.map((rank) => columns[`feature${rank}`]);
    smallLabels ??= labels.map((label) => label.toLowerCase());
    matching = sorted.filter(
      (line) =>
        (!output || columns.output[line] === Number(output)) &&
        (smallLabels[rowOf(line)].includes(query) ||
          outputs[columns.output[line]] ||
          reasons.some((reason) => features[reason[line]])),
    );
    // Whoever searches for row 12 wants it before rows 112 and 120.
    const isNamed = (line) => smallLabels[rowOf(line)] === query;
    if (query) matching.sort((a, b) => isNamed(b) - isNamed(a));
    page = 0;
    show();
  }

  function sort() {
    const heading = table.querySelector("[aria-sort]");
    if (heading) {
      const compare = comparison(heading.dataset.key);
      sorted = range(lineCount).sort(heading.ariaSort === "ascending" ? compare : (a, b) => compare(b, a));
    }
    filter();
  }

  // `place` is among the matching lines.
  function openDetails(place, output = columns.output[matching[place]]) {
    const line = matching[(opened = place)];
    const held = detailsOf.get(rowOf(line));
    byId("details-title").replaceChildren("Row ", ...named(labels[rowOf(line)]));
    byId("details-absent").hidden = held !== undefined;
    byId("details-present").hidden = held === undefined;
    byId("details-caution").hidden = !columns.unconverged[line];
    byId("details-output").selectedIndex = output;
    dialog.querySelector("tbody").replaceChildren(...(held === undefined ? [] : waterfall(held, output)));
    if (!dialog.open) dialog.showModal();
  }

  function step(by) {
    if (opened + by in matching) openDetails(opened + by);
  }

  function turnTo(place) {
    page = Math.floor(place / data.pageLines);
    show();
  }

  const on = (id, type, listener) => byId(id).addEventListener(type, listener);
  const headings = Array.from(table.tHead.rows[0].cells);
  for (const heading of headings) {
    heading.appendChild(element("button", "", ...heading.childNodes)).addEventListener("click", () => {
      const order = heading.ariaSort === "ascending" ? "descending" : "ascending";
      headings.forEach((each) => (each.ariaSort = each === heading ? order : null));
      sort();
    });
  }
  table.tBodies[0].addEventListener("click", ({ target }) => {
    const isSelecting = !target.closest("button") && !getSelection().isCollapsed;
    if (!isSelecting) openDetails(page * data.pageLines + target.closest("tr").sectionRowIndex);
  });
  on("row-search", "input", filter);
  on("row-output", "change", filter);
  on("row-direction", "change", ({ target }) => {
    Object.assign(columns, reasonsByDirection[target.value]);
    byId("row-way").textContent = target.selectedOptions[0].dataset.words;
    sort();
  });
  on("row-previous", "click", () => turnTo((page - 1) * data.pageLines));
  on("row-next", "click", () => turnTo((page + 1) * data.pageLines));
  on("details-previous", "click", () => step(-1));
  on("details-next", "click", () => step(1));
  on("details-output", "change", ({ target }) => openDetails(opened, target.selectedIndex));
  on("details-close", "click", () => dialog.close());
  on("row-details", "close", () => {
    if (Math.floor(opened / data.pageLines) !== page) turnTo(opened);
    table.tBodies[0].rows[opened % data.pageLines].querySelector("button").focus();
  });

  on("row-print", "click", () => {
    document.body.classList.add("rows-alone");
    window.print();
  });
  addEventListener("beforeprint", () => {
    if (document.body.classList.contains("rows-alone")) show(0, PRINTED_ALONE);
    else if (matching.length <= PRINTED_WITH_REPORT) show(0, PRINTED_WITH_REPORT);
  });
  addEventListener("afterprint", () => {
    document.body.classList.remove("rows-alone");
    show();
  });

  show();
  byId("row-controls").hidden = byId("row-paging").hidden = false;
})();
