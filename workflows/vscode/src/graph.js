// The preview's page: one SVG for each workflow. It has no script and loads nothing.
const { randomUUID } = require("node:crypto");
const dagre = require("@dagrejs/dagre");

const MOST_BOXES = 300; // layout takes more than linear time, and blocks other extensions meanwhile
const CHARACTER = 7.3;
const LINE = 16;
const STYLE = `
  svg { font: 12px monospace; fill: var(--vscode-foreground, black); text-anchor: middle; dominant-baseline: central }
  rect { fill: var(--vscode-editorWidget-background, white); stroke: var(--vscode-foreground, black) }
  rect.person { stroke: var(--vscode-charts-orange, orange); stroke-width: 3 }
  polyline { fill: none; stroke: var(--vscode-foreground, black); marker-end: url(#head) }
  polyline.handler { stroke-dasharray: 4 3 }`;
const HEAD = `<svg width="0" height="0"><marker id="head" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto">
  <path d="M0 0L8 4L0 8z"/></marker></svg>`;

const escaped = (text) => text.replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);

function size(label, margin) {
  const lines = label.split("\n");
  return { width: Math.max(...lines.map((line) => line.length)) * CHARACTER + 2 * margin, height: lines.length * LINE + margin };
}

function words({ label, x, y }) {
  const lines = label ? label.split("\n") : [];
  const top = y - ((lines.length - 1) * LINE) / 2;
  return lines.map((line, index) => `<text x="${x}" y="${top + index * LINE}">${escaped(line)}</text>`).join("");
}

function box(node) {
  const { x, y, width, height } = node;
  const round = ["start", "end", "join", "halt"].includes(node.kind) ? height / 2 : 3;
  const place = `x="${x - width / 2}" y="${y - height / 2}" width="${width}" height="${height}" rx="${round}"`;
  return `<g><title>${escaped(`${node.file}:${node.line}`)}</title>
    <rect class="${node.person ? "person" : ""}" ${place}/>${words(node)}</g>`;
}

function arrow(edge) {
  const points = edge.points.map(({ x, y }) => `${x},${y}`).join(" ");
  return `<polyline class="${escaped(edge.kind)}" points="${points}"/>${words(edge)}`;
}

function drawing(nodes, edges) {
  const graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({ ranksep: 32, marginx: 8, marginy: 8 });
  for (const node of nodes) graph.setNode(node.id, { ...node, ...size(node.label, 12) });
  edges.forEach((edge, index) => {
    if (edge.kind === "call" || !graph.hasNode(edge.source) || !graph.hasNode(edge.target)) return;
    graph.setEdge(edge.source, edge.target, { ...edge, ...size(edge.label, 0) }, String(index));
  });
  dagre.layout(graph);
  const parts = [...graph.edges().map((id) => arrow(graph.edge(id))), ...graph.nodes().map((id) => box(graph.node(id)))];
  return `<svg width="${graph.graph().width}" height="${graph.graph().height}">${parts.join("\n")}</svg>`;
}

function body({ nodes, edges }) {
  if (!nodes.length) return "<p>This script has no workflow to draw.</p>";
  if (nodes.length > MOST_BOXES) {
    return `<p>This script has ${nodes.length} boxes, and the preview draws up to ${MOST_BOXES}. Use ripstop graph.</p>`;
  }
  const section = (name) => `<h2>${escaped(name)}</h2>${drawing(nodes.filter((node) => node.workflow === name), edges)}`;
  return [...new Set(nodes.map((node) => node.workflow))].map(section).join("\n");
}

function page(script) {
  const nonce = randomUUID();
  const warning = script.complete ? "" : "<p>Part of the script cannot be read, and is left out.</p>";
  return `<!DOCTYPE html><html><head><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'nonce-${nonce}'">
    <style nonce="${nonce}">${STYLE}</style></head><body>${warning}${HEAD}${body(script)}</body></html>`;
}

module.exports = { page };
