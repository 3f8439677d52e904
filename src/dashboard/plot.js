// The two live plots, from the differences between readings of /metrics.
import { reach } from './api.js';

const WINDOW_MS = 120_000;
/** Readings further apart than this leave a gap. */
const MAX_STEP_MS = 6000;
const RELEASES = 'escrow_operations_total{action="release",outcome="success"}';

/** @type {{at: number, releases: number, waited: number, waits: number} | null} */
let previous = null;
/** @type {{at: number, rate: number, waitMs: number, follows: boolean}[]} */
let points = [];

async function read() {
  const lines = (await reach('metrics').then((reply) => reply.text())).split('\n');
  const value = (/** @type {string} */ series) => Number(lines.find((line) => line.startsWith(`${series} `)).slice(series.length));
  return {
    at: performance.now(),
    releases: value(RELEASES),
    waited: value('escrow_lock_wait_seconds_sum'),
    waits: value('escrow_lock_wait_seconds_count'),
  };
}

export async function refreshPlots() {
  const now = await read().catch(() => null);
  // Counters fall when the instance restarts.
  const isComparable = now && previous && now.at - previous.at < MAX_STEP_MS && now.releases >= previous.releases && now.waits >= previous.waits;
  if (isComparable) {
    const rate = (now.releases - previous.releases) / ((now.at - previous.at) / 1000);
    const waitMs = now.waits > previous.waits ? (1000 * (now.waited - previous.waited)) / (now.waits - previous.waits) : 0;
    points.push({ at: now.at, rate, waitMs, follows: points.at(-1)?.at === previous.at });
  }
  points = points.filter((point) => performance.now() - point.at <= WINDOW_MS);
  previous = now;
  draw('releases', 'rate', '', isComparable);
  draw('lock-wait', 'waitMs', ' ms', isComparable);
}

/** @param {string} id @param {'rate' | 'waitMs'} field @param {string} unit @param {boolean} isCurrent */
function draw(id, field, unit, isCurrent) {
  const plot = document.getElementById(id);
  const format = (/** @type {number} */ value) => value.toLocaleString('en', { maximumFractionDigits: value < 100 ? 1 : 0 }) + unit;
  plot.querySelector('strong').textContent = isCurrent ? format(points.at(-1)[field]) : '–';

  const peak = Math.max(0, ...points.map((point) => point[field]));
  const x = (point) => 100 - (100 * (performance.now() - point.at)) / WINDOW_MS;
  const stretches = [];
  for (const point of points) {
    if (!point.follows || stretches.length === 0) stretches.push([]);
    stretches.at(-1).push(point);
  }
  plot.querySelector('svg').replaceChildren(...stretches.flatMap((stretch) => {
    const line = stretch.map((point) => `${x(point)},${100 - (100 * point[field]) / Math.max(peak, 1)}`).join(' ');
    return [shape('polygon', `${x(stretch[0])},100 ${line} ${x(stretch.at(-1))},100`), shape('polyline', line)];
  }));
  plot.querySelector('.peak').textContent = points.length ? `Peak ${format(peak)}` : '';
}

/** @param {string} tag @param {string} coordinates */
export function shape(tag, coordinates) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  node.setAttribute('points', coordinates);
  return node;
}
