/** Draws one quantity against node count as SVG. Colour tells the method, and the mark tells how a point was had. */
import { type EChartsOption, format, init, type LineSeriesOption } from 'echarts';
import { KINDS, METHODS, type Point } from './points.ts';

const WIDTH = 840;
/** From the top of the picture. */
const PLOT = { left: 64, right: 24, top: 80, height: 300 };
const CAPTION = { top: PLOT.top + PLOT.height + 52, lineHeight: 16 };
/** A chart brings its own background, so that it reads the same on a white and on a dark page. */
const PAPER = '#ffffff';
const INK = '#24292f';
const FAINT_INK = '#57606a';
const GRID = '#e1e4e8';
/** The room around the outermost points, as a factor. */
const MARGIN = 1.25;

/** In the order of drawing. Where points coincide, the smaller mark leaves a rim of the larger one. */
const PENS = new Map<string, { color: string; size: number }>([
  [METHODS.hadoop, { color: '#d55e00', size: 8 }],
  [METHODS.kraken, { color: '#cc79a7', size: 14 }],
  [METHODS.libtorrent, { color: '#e69f00', size: 13 }],
  [METHODS.swarm, { color: '#009e73', size: 11 }],
  [METHODS.dcache, { color: '#0050a0', size: 7 }],
]);
const MARKS = {
  real: { symbol: 'circle', extraSize: 0, z: 3, line: 'solid', key: '● Real' },
  // Larger and underneath, so that it frames a real point in the same place.
  simulated: { symbol: 'emptyRect', extraSize: 4, z: 2, line: 'dashed', key: '□ Simulated' },
  published: { symbol: 'diamond', extraSize: 0, z: 3, line: 'solid', key: '◆ Published' },
} as const;

export interface Quantity {
  title: string;
  axis: string;
  /** Null leaves the point out. */
  of(point: Point): number | null;
  /** For an axis of fixed height. A line that goes above the last one is cut off, and the caption says where it ends. */
  ticks?: number[];
}

type Valued = Point & { value: number };

export function drawChart(quantity: Quantity, all: readonly Point[]): string {
  const unknown = all.find(({ method }) => !PENS.has(method));
  if (unknown) throw new Error(`"${unknown.method}" has no colour; the methods are: ${[...PENS.keys()].join('; ')}`);
  const points = all.flatMap((point) => {
    const value = quantity.of(point);
    return value === null ? [] : [{ ...point, value }];
  });
  if (points.length === 0) throw new Error(`there are no points for "${quantity.title}"`);

  const caption = [...sourcesOf(points), ...cutLinesOf(points, quantity.ticks?.at(-1) ?? Infinity)];
  const height = CAPTION.top + (caption.length + 1) * CAPTION.lineHeight;
  const chart = init(null, null, { renderer: 'svg', ssr: true, width: WIDTH, height });
  try {
    chart.setOption(optionsOf(quantity, points, caption));
    return asPicture(chart.renderToSVGString(), quantity.title);
  } finally {
    chart.dispose();
  }
}

/** Gives it a title for screen readers, and drops the style sheet, which is only for hovering. */
function asPicture(svg: string, title: string): string {
  const titled = svg.replace('>', `>\n<title>${format.encodeHTML(title)}</title>`);
  return `${titled.replace(/<style.*<\/style>\n/s, '')}\n`;
}

function optionsOf({ title, axis, ticks }: Quantity, points: readonly Valued[], caption: string[]): EChartsOption {
  const methods = [...PENS.keys()].filter((method) => points.some((point) => point.method === method));
  const [counts, values] = [points.map(({ nodes }) => nodes), points.map(({ value }) => value)];
  const captionStyle = {
    color: FAINT_INK,
    fontSize: 11,
    fontWeight: 'normal',
    lineHeight: CAPTION.lineHeight,
  } as const;
  return {
    animation: false,
    backgroundColor: PAPER,
    textStyle: { fontFamily: 'Helvetica, Arial, sans-serif' },
    title: [
      { text: title, left: 16, top: 12, textStyle: { color: INK, fontSize: 16 } },
      { text: caption.join('\n'), left: 16, top: CAPTION.top, textStyle: captionStyle },
    ],
    legend: {
      data: methods.toReversed(),
      left: 16,
      top: 46,
      icon: 'rect',
      itemWidth: 16,
      itemHeight: 4,
      // Leaves room for a font that is wider than the one that the layout assumes.
      itemGap: 32,
      textStyle: { color: INK },
    },
    grid: PLOT,
    xAxis: { ...logAxis('nodes', ticksFor(counts), counts), nameGap: 28 },
    yAxis: { ...logAxis(axis, ticks ?? ticksFor(values), ticks ? [Math.min(...values)] : values), nameGap: 46 },
    series: methods.flatMap((method) => KINDS.flatMap((kind) => seriesOf(method, kind, points))),
  };
}

function seriesOf(method: string, kind: Point['kind'], all: readonly Valued[]): LineSeriesOption[] {
  const points = all.filter((point) => point.method === method && point.kind === kind);
  const pen = PENS.get(method);
  if (!pen || points.length === 0) return [];
  const { symbol, extraSize, z, line } = MARKS[kind];
  const data = points.toSorted((a, b) => a.nodes - b.nodes).map(({ nodes, value }) => [nodes, value]);
  return [
    {
      type: 'line',
      name: method,
      data,
      color: pen.color,
      symbol,
      symbolSize: pen.size + extraSize,
      z,
      lineStyle: { type: line, width: 1.5 },
    },
  ];
}

/** It spans both the ticks and the values. */
function logAxis(name: string, ticks: number[], values: readonly number[]) {
  return {
    type: 'log',
    name,
    nameLocation: 'middle',
    nameTextStyle: { color: INK },
    min: Math.min(...ticks, ...values) / MARGIN,
    max: Math.max(...ticks, ...values) * MARGIN,
    axisLine: { show: false },
    axisTick: { show: false, customValues: ticks },
    axisLabel: { color: FAINT_INK, customValues: ticks, formatter: formatNumber },
    splitLine: { lineStyle: { color: GRID } },
  } as const;
}

/** 1, 3, 10, 30 and so on, as far as the values go. */
function ticksFor(values: readonly number[]): number[] {
  const highest = Math.max(...values);
  const decades = Array.from({ length: Math.max(0, Math.floor(Math.log10(highest))) + 1 }, (_, power) => 10 ** power);
  return decades.flatMap((decade) => [decade, 3 * decade]).filter((tick) => tick <= Math.max(1, highest));
}

/** A line for each kind of point: its mark, and the links and files behind it. */
function sourcesOf(points: readonly Point[]): string[] {
  return KINDS.flatMap((kind) => {
    const ofKind = points.filter((point) => point.kind === kind);
    const settings = [...new Set(ofKind.flatMap(({ setting }) => setting ?? []))];
    const described = settings.map((setting, index) => {
      const methods = new Set(ofKind.filter((point) => point.setting === setting).map(({ method }) => method));
      return index === 0 ? setting : `${setting} for "${[...methods].join('" and "')}"`;
    });
    return ofKind.length === 0 ? [] : [[MARKS[kind].key, described.join('; ')].filter(Boolean).join(': ')];
  });
}

function cutLinesOf(points: readonly Valued[], ceiling: number): string[] {
  const above = points.filter(({ value }) => value > ceiling * MARGIN).sort((a, b) => a.value - b.value);
  const highest = new Map(above.map((point) => [point.method, point]));
  return [...highest.values()].map(
    ({ method, kind, nodes, value }) =>
      `Off the top: "${method}" reaches ${formatNumber(value)} at ${formatNumber(nodes)} nodes (${kind})`,
  );
}

function formatNumber(value: number): string {
  return value.toLocaleString('en-US', { maximumFractionDigits: 1 });
}
