// Draws the report from the JSON in #contents. A user's text reaches the page only as text nodes,
// and never goes to Plotly, which would read tags in it.
"use strict";

const contents = JSON.parse(document.getElementById("contents").textContent);
const STATUSES = ["sure", "ambiguous", "outlier"];
const [SURE, AMBIGUOUS, OUTLIER] = STATUSES.keys();
const NO_CLUSTER = -1;
const PAGE_LENGTH = 100, MAX_MAP_NAMES = 40, NAME_GAP = 4, SEARCH_DELAY_MS = 150;
const IS_DARK = matchMedia("(prefers-color-scheme: dark)").matches;
const [GREY, LIGHTNESS] = IS_DARK ? ["#80868c", [56, 66, 48]] : ["#a6a6a6", [44, 56, 36]];
// The widths of the narrowest view and, at most, of the first. Most rows lie in a square of side 1.
const LEAST_VIEW = 0.15, FIRST_VIEW = 1.5;
// A name stands above a group of fewer rows than this, which it would hide.
const FEW_ROWS = 50;

// A row is a position in the page's arrays. contents.numbers has its number in the table.
const allRows = [...contents.numbers.keys()];
const mappedRows = allRows.filter((row) => contents.x[row] !== null);
// The first view leaves out stray rows, which would squeeze the others into a corner.
const centralRows = mappedRows.filter((row) => Math.max(Math.abs(contents.x[row]), Math.abs(contents.y[row])) < FIRST_VIEW / 2);
const rowTexts = allRows.map((row) => searchable(contents.cells.map((column) => column[row])));
const state = { level: contents.levels[contents.chosen], tab: "Clusters", cluster: null, words: [] };

// Text and elements

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

function note(text) {
  return element("p", { className: "muted" }, text);
}

function toggle(text, pressed, onclick) {
  return element("button", { ariaPressed: String(pressed), onclick }, text);
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

/** In lower case and without accents, so that "cafe" finds "Café". Greek's two small sigmas count as one. */
function searchable(texts) {
  return texts.join("\n").normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replaceAll("ς", "σ");
}

// Clusters and rows of the level that is shown

function clusterOf(label) {
  // "No cluster" comes last, where the label -1 finds it.
  return state.level.clusters.at(label);
}

/** Hues a golden angle apart, which keeps clusters with close numbers distinct. */
function colorOf(label, greyed = false) {
  if (label === NO_CLUSTER) return GREY;
  const [saturation, lightness] = greyed ? [18, IS_DARK ? 48 : 68] : [68, LIGHTNESS[label % 3]];
  return `hsl(${Math.round(205 + 137.508 * label) % 360}, ${saturation}%, ${lightness}%)`;
}

function hasWords(text) {
  return state.words.every((word) => text.includes(word));
}

function isNamedBySearch(cluster) {
  return hasWords(searchable([cluster.name, ...cluster.keywords]));
}

function isHighlighted(row) {
  const { labels, statuses } = state.level;
  if (state.tab === "Ambiguous") return statuses[row] === AMBIGUOUS && hasWords(rowTexts[row]);
  if (state.tab === "Outliers") return statuses[row] === OUTLIER && hasWords(rowTexts[row]);
  return state.cluster === null ? hasWords(rowTexts[row]) : labels[row] === state.cluster;
}

function heading(label, aside) {
  const swatch = element("span", { className: "swatch", style: `background: ${colorOf(label)}` });
  const name = element("b", {}, element("bdi", {}, clusterOf(label).name));
  return element("div", { className: "heading" }, swatch, name, element("span", { className: "muted" }, aside));
}

/** Below its own cluster, a row need not be `named` again. */
function rowCard(row, named = true) {
  const { labels, statuses, rivals } = state.level;
  const rival = rivals[row] === NO_CLUSTER ? "" : `, also near: ${clusterOf(rivals[row]).name}`;
  const cells = contents.columns.flatMap((column, at) => {
    const value = contents.cells[at][row];
    return value === "" ? [] : [element("dt", {}, column), element("dd", { dir: "auto" }, value)];
  });
  const verdict = `row ${contents.numbers[row]} · ${STATUSES[statuses[row]]}${rival}`;
  return element(
    "div",
    { className: "row" },
    named ? heading(labels[row], "") : null,
    element("div", { className: "verdict" }, verdict),
    element("dl", {}, ...cells),
  );
}

// The map

const map = byId("map");
const hasWebGl = document.createElement("canvas").getContext("webgl") !== null;
let nameAnchors = [];

function quantile(values, share) {
  return Float64Array.from(values).sort()[Math.round(share * (values.length - 1))];
}

/** The view that holds these rows, but for the given share at each end of each axis. */
function viewAround(rows, share, leastWidth) {
  const [x, y] = [contents.x, contents.y].map((axis) => {
    const values = rows.map((row) => axis[row]);
    const [low, high] = [quantile(values, share), quantile(values, 1 - share)];
    const half = Math.max((0.54 + 4 * share) * (high - low), leastWidth / 2);
    return [(low + high) / 2 - half, (low + high) / 2 + half];
  });
  // Both axes get the same scale, so that the map keeps its shape.
  const scale = Math.max((x[1] - x[0]) / map.clientWidth, (y[1] - y[0]) / map.clientHeight);
  return {
    "xaxis.range": stretched(x, (scale * map.clientWidth) / (x[1] - x[0])),
    "yaxis.range": stretched(y, (scale * map.clientHeight) / (y[1] - y[0])),
  };
}

function stretched([low, high], factor) {
  const [middle, half] = [(low + high) / 2, (factor * (high - low)) / 2];
  return [middle - half, middle + half];
}

function zoomTo(rows, share = 0) {
  const mapped = rows.filter((row) => contents.x[row] !== null);
  return Plotly.relayout(map, mapped.length ? viewAround(mapped, share, LEAST_VIEW) : {});
}

function zoomBy(factor) {
  const [x, y] = [map.layout.xaxis, map.layout.yaxis].map((axis) => stretched(axis.range, factor));
  Plotly.relayout(map, { "xaxis.range": x, "yaxis.range": y });
}

function pixelOf(x, y) {
  const [[left, right], [bottom, top]] = [map.layout.xaxis.range, map.layout.yaxis.range];
  return [(map.clientWidth * (x - left)) / (right - left), (map.clientHeight * (top - y)) / (top - bottom)];
}

function dots(rows, marker, hoverinfo = "none") {
  const [x, y] = [contents.x, contents.y].map((axis) => rows.map((row) => axis[row]));
  return { type: hasWebGl ? "scattergl" : "scatter", mode: "markers", x, y, customdata: rows, marker, hoverinfo };
}

function drawMap() {
  const { labels, statuses } = state.level;
  const shown = mappedRows.filter(isHighlighted);
  const [sure, ambiguous, outliers] = STATUSES.map((_, at) => shown.filter((row) => statuses[row] === at));
  const sizeFor = (rows) => Math.max(3, Math.min(9, (0.6 * map.clientWidth) / Math.sqrt(rows.length)));
  const [size, filtered] = [Math.min(sizeFor(shown), sizeFor(mappedRows) + 3), shown.length < mappedRows.length];
  const colored = (rows, greyed) => rows.map((row) => colorOf(labels[row], greyed));
  const ink = getComputedStyle(document.body).color;
  const traces = [
    dots(filtered ? mappedRows : [], { size: sizeFor(mappedRows), color: GREY, opacity: 0.12 }, "skip"),
    dots(ambiguous, { size, color: colored(ambiguous, !filtered), opacity: 0.7 }),
    dots(sure, { size, color: colored(sure), opacity: 0.8 }),
    dots(outliers, { size: size + 1, color: ink, opacity: 0.55, symbol: "x" }),
  ];
  const layout = map.layout ?? {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    xaxis: { visible: false, range: [-1, 1] },
    yaxis: { visible: false, range: [-1, 1], scaleanchor: "x" },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    dragmode: "pan",
    hovermode: "closest",
    showlegend: false,
  };
  nameAnchors = anchorsOf(shown);
  const config = { scrollZoom: true, responsive: true, displayModeBar: false, doubleClick: false };
  return Plotly.react(map, traces, layout, config).then(drawNames);
}

/** Where to write each cluster's name, the one with most of these rows first. */
function anchorsOf(rows) {
  const members = state.level.clusters.map(() => []);
  for (const row of rows) members[state.level.labels[row]]?.push(row);
  return [...members.entries()]
    .filter(([, own]) => own.length)
    .sort((one, other) => other[1].length - one[1].length)
    .map(([label, own]) => ({ label, row: centralRow(own), isFew: own.length < FEW_ROWS }));
}

/** The row nearest to the median, which for a cluster in several parts may lie in none. */
function centralRow(rows) {
  const [x, y] = [contents.x, contents.y].map((axis) => quantile(rows.map((row) => axis[row]), 0.5));
  const distance = (row) => Math.hypot(contents.x[row] - x, contents.y[row] - y);
  return rows.reduce((best, row) => (distance(row) < distance(best) ? row : best));
}

/** Write the names that are in view, leaving out any that would touch a larger cluster's. */
function drawNames() {
  const [layer, taken] = [byId("map-names"), []];
  const [mapWidth, mapHeight] = [map.clientWidth, map.clientHeight];
  const most = Math.min(MAX_MAP_NAMES, (mapWidth * mapHeight) / 15000);
  layer.replaceChildren();
  for (const { label, row, isFew } of nameAnchors) {
    if (taken.length >= most) break;
    const [x, y] = pixelOf(contents.x[row], contents.y[row]);
    if (!(x > 0 && x < mapWidth && y > 0 && y < mapHeight)) continue;
    const name = layer.appendChild(element("span", { dir: "auto" }, clusterOf(label).name));
    const [width, height] = [name.offsetWidth, name.offsetHeight];
    const left = clamped(x - width / 2, mapWidth - width);
    const beside = taken.filter((other) => left < other.right + NAME_GAP && other.left < left + width + NAME_GAP);
    // On its anchor, or else just above or below it.
    const tops = (isFew ? [1.5, -0.5] : [0.5, 1.5, -0.5]).map((lines) => clamped(y - lines * height, mapHeight - height));
    const top = tops.find((own) => beside.every((other) => Math.abs(other.top - own) > height + NAME_GAP));
    if (top === undefined) {
      name.remove();
    } else {
      taken.push({ left, right: left + width, top });
      Object.assign(name.style, { left: `${left}px`, top: `${top}px` });
    }
  }
}

function clamped(value, most) {
  return Math.max(0, Math.min(value, most));
}

function showTip(row) {
  const [tip, [x, y]] = [byId("tip"), pixelOf(contents.x[row], contents.y[row])];
  tip.replaceChildren(rowCard(row));
  tip.hidden = false;
  const beside = (at, size, room) => clamped(at + 12 + size <= room ? at + 12 : at - 12 - size, room - size);
  tip.style.left = `${beside(x, tip.offsetWidth, map.clientWidth)}px`;
  tip.style.top = `${beside(y, tip.offsetHeight, map.clientHeight)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

// The lists

/** The first items, and a button for more, since thousands of elements would make the page slow. */
function paged(items, build) {
  const more = element("button", {}, `Show more (${(items.length - PAGE_LENGTH).toLocaleString("en")} left)`);
  more.onclick = () => more.replaceWith(...paged(items.slice(PAGE_LENGTH), build));
  return [...items.slice(0, PAGE_LENGTH).map((item) => build(item)), ...(items.length > PAGE_LENGTH ? [more] : [])];
}

function listedRow(row, named) {
  const locate = () => contents.x[row] !== null && zoomTo([row]).then(() => showTip(row));
  return Object.assign(rowCard(row, named), { onclick: locate });
}

function doubtOf(cluster) {
  const shares = cluster.counts.map((count) => count / Math.max(cluster.size, 1));
  const parts = STATUSES.map((status, at) =>
    element("span", { style: `flex: ${shares[at]}; background: var(--${status})` }),
  );
  const stability = cluster.stability === null ? "" : ` · stability ${cluster.stability.toFixed(2)}`;
  const text = `${percent(shares[AMBIGUOUS])} ambiguous · ${percent(shares[OUTLIER])} outliers${stability}`;
  return element("div", { className: "doubt" }, element("span", { className: "bar" }, ...parts), text);
}

function detailsOf(cluster) {
  const line = (title, texts) =>
    texts.length ? element("p", {}, element("span", { className: "muted" }, `${title}: `), texts.join(", ")) : null;
  const rival = cluster.rival === null ? [] : [clusterOf(cluster.rival).name];
  return element(
    "div",
    {},
    line("Label", [cluster.id]),
    line("Keywords", cluster.keywords),
    cluster.traits.length ? element("ul", {}, ...cluster.traits.map((trait) => element("li", {}, trait))) : null,
    line("Most confused with", rival),
    cluster.examples.length ? note("Examples:") : null,
    ...cluster.examples.map((row) => listedRow(row, false)),
  );
}

function listedCluster(cluster) {
  const summary = element("summary", {}, heading(cluster.label, counted(cluster.size, "row")), doubtOf(cluster));
  const item = element("details", { className: "cluster" }, summary);
  summary.onclick = (event) => {
    event.preventDefault();
    const opening = !item.open;
    for (const other of document.querySelectorAll(".cluster[open]")) other.open = false;
    if (item.children.length === 1) item.append(detailsOf(cluster));
    item.open = opening;
    summary.scrollIntoView({ block: "nearest" });
    state.cluster = opening ? cluster.label : null;
    drawMap().then(() => (opening ? zoomTo(mappedRows.filter(isHighlighted), 0.05) : zoomTo(centralRows)));
  };
  return item;
}

function listedExtremes(rows, title) {
  const found = rows.filter((row) => hasWords(rowTexts[row]));
  const matching = state.words.length ? ` ${found.length} of them match the search.` : "";
  return [note(rows.length ? `${title}: ${counted(rows.length, "row")}.${matching}` : "There are none."), ...paged(found, listedRow)];
}

const LISTS = {
  Clusters() {
    const clusters = state.level.clusters.filter(isNamedBySearch).sort((one, other) => other.size - one.size);
    if (!state.words.length) return paged(clusters, listedCluster);
    const rows = allRows.filter((row) => hasWords(rowTexts[row]));
    return [
      note(`Found by name or keyword: ${counted(clusters.length, "cluster")}.`),
      ...paged(clusters, listedCluster),
      note(`Found: ${rows.length.toLocaleString("en")} of the ${counted(allRows.length, "row")} in this page.`),
      ...paged(rows, listedRow),
    ];
  },
  Ambiguous: () => listedExtremes(state.level.ambiguous, "The most ambiguous of the whole table"),
  Outliers: () => listedExtremes(state.level.outliers, "The strongest outliers of the whole table"),
};

// The page

function drawControls() {
  const focused = document.activeElement.closest("#levels > *, #tabs > *")?.textContent;
  const levels = contents.levels.map((level) =>
    toggle(counted(level.n_clusters, "cluster"), level === state.level, () => update({ level })),
  );
  const tabs = Object.keys(LISTS).map((tab) => toggle(tab, tab === state.tab, () => update({ tab })));
  byId("levels").replaceChildren(...(levels.length > 1 ? levels : []));
  byId("tabs").replaceChildren(...tabs);
  [...levels, ...tabs].find((button) => button.textContent === focused)?.focus();

  const { clusters, n_clusters } = state.level;
  const shares = STATUSES.map((_, at) => percent(clusters.reduce((sum, own) => sum + own.counts[at], 0) / contents.n_rows));
  byId("totals").textContent =
    `${counted(contents.n_rows, "row")} in ${counted(n_clusters, "cluster")}: ` +
    `${shares[SURE]} sure, ${shares[AMBIGUOUS]} ambiguous, ${shares[OUTLIER]} outliers`;
}

function update(changes) {
  const needsOverview = state.cluster !== null || "tab" in changes;
  Object.assign(state, { cluster: null }, changes);
  hideTip();
  drawControls();
  byId("list").replaceChildren(...LISTS[state.tab]());
  byId("list").scrollTop = 0;
  return drawMap().then(() => needsOverview && zoomTo(state.tab === "Outliers" ? mappedRows : centralRows));
}

async function start() {
  byId("sample").textContent = contents.notes.join(" ");
  await update({});
  map.on("plotly_hover", (event) => showTip(event.points[0].customdata));
  map.on("plotly_click", (event) => showTip(event.points[0].customdata));
  map.on("plotly_unhover", hideTip);
  map.on("plotly_relayouting", () => (hideTip(), byId("map-names").replaceChildren()));
  map.on("plotly_relayout", () => (hideTip(), drawNames()));
  byId("zoom-in").onclick = () => zoomBy(0.5);
  byId("zoom-out").onclick = () => zoomBy(2);
  byId("show-all").onclick = () => zoomTo(mappedRows);
  let waiting;
  byId("search").oninput = ({ target }) => {
    clearTimeout(waiting);
    const words = searchable([target.value]).split(/\s+/).filter(Boolean);
    waiting = setTimeout(() => update({ words }), SEARCH_DELAY_MS);
  };
  await zoomTo(centralRows);
  document.body.dataset.ready = "true";
}

start();
