// Draws with plotly.js, which is large and so is fetched only when the first chart comes into view.

const COLOURS = ["#3b7ddd", "#e8833a", "#2ca36c", "#d6548f", "#8d6be0", "#1fa7b8", "#c2a012", "#dd5147", "#7f8b9c", "#86a82a"];
const AXIS = { zeroline: false, automargin: true, exponentformat: "e", ticklabelstandoff: 4 };
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };

const latest = new WeakMap();
const drawn = new Set();
const inView = new WeakSet();
let library;

/** There are ten colours, and the next ten lines are dotted. */
export const lineStyle = (index) => ({ color: COLOURS[index % 10], dash: index % 20 < 10 ? "solid" : "dot" });

/** plotly.js reads tags, links and %{…} in a label. Every text of a user's passes through this first. */
export const plain = (text) => String(text).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** `figure` returns {traces, layout}. It is called only once the element is near the screen. */
export function draw(element, figure, onclick) {
  latest.set(element, { figure, onclick, isDrawn: false });
  if (inView.has(element)) drawNow(element);
  else visibility.observe(element);
}

/** Frees the charts that have left the page. */
export function dropUnusedCharts() {
  for (const element of [...drawn].filter((it) => !it.isConnected)) {
    drawn.delete(element);
    visibility.unobserve(element);
    sizes.unobserve(element);
    window.Plotly.purge(element);
  }
}

const visibility = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) {
        inView.add(target);
        drawNow(target);
      } else {
        inView.delete(target);
      }
    }
  },
  { rootMargin: "200px" },
);

const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetWidth) window.Plotly.Plots.resize(target);
});

async function drawNow(element) {
  const Plotly = await (library ??= loadLibrary());
  const wanted = latest.get(element);
  if (wanted.isDrawn || !element.isConnected) return;
  wanted.isDrawn = true;
  const { traces, layout } = wanted.figure();
  await Plotly.react(element, traces, withDefaults(layout), CONFIG);
  if (!drawn.has(element)) {
    drawn.add(element);
    sizes.observe(element);
    element.on("plotly_click", ({ points }) => latest.get(element).onclick?.(points[0]));
  }
}

/** The colours of text and lines come from views.css, so they follow the theme. */
function withDefaults({ xaxis, yaxis, ...layout }) {
  return {
    margin: { l: 44, r: 12, t: 8, b: 28 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11 },
    showlegend: false,
    hoverlabel: { namelength: 60 },
    // A finger that drags scrolls the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    // New points leave the user's zoom as it is.
    uirevision: `${xaxis?.type} ${yaxis?.type}`,
    xaxis: { ...AXIS, ...xaxis },
    yaxis: { ...AXIS, ...yaxis },
    ...layout,
  };
}

function loadLibrary() {
  return new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: "/plotly/plotly.min.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => setTimeout(() => resolve(loadLibrary()), 5000);
    document.head.append(script);
  });
}
