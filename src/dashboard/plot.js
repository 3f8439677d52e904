// The two live plots, from the differences between readings of /metrics.
import { reach } from './api.js';

const WINDOW_MS = 120_000;
const RELEASES = 'escrow_operations_total{action="release",outcome="success"}';

/** @type {{at: number, releases: number, waited: number, waits: number} | null} */
let previous = null;
/** @type {{at: number, rate: number, waitMs: number}[]} */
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
  const isComparable = now && previous && now.releases >= previous.releases && now.waits >= previous.waits;
  if (isComparable) {
    const rate = (now.releases - previous.releases) / ((now.at - previous.at) / 1000);
    const waitMs = now.waits > previous.waits ? (1000 * (now.waited - previous.waited)) / (now.waits - previous.waits) : 0;
    points = [...points.filter((point) => now.at - point.at <= WINDOW_MS), { at: now.at, rate, waitMs }];
  }
  previous = now;
  draw('releases', 'rate', '', isComparable);
  draw('lock-wait', 'waitMs', ' ms', isComparable);
}

/** @param {string} id @param {'rate' | 'waitMs'} field @param {string} unit @param {boolean} isCurrent */
function draw(id, field, unit, isCurrent) {
  const plot = document.getElementById(id);
  const format = (/** @type {number} */ value) => value.toLocaleString('en', { maximumFractionDigits: value < 100 ? 1 : 0 }) + unit;
  plot.querySelector('strong').textContent = isCurrent ? format(points.at(-1)[field]) : '–';
  if (points.length === 0) return;

  const peak = Math.max(...points.map((point) => point[field]));
  const x = (point) => 100 - (100 * (points.at(-1).at - point.at)) / WINDOW_MS;
  const line = points.map((point) => `${x(point)},${100 - (100 * point[field]) / Math.max(peak, 1)}`).join(' ');
  plot.querySelector('polyline').setAttribute('points', line);
  plot.querySelector('polygon').setAttribute('points', `${x(points[0])},100 ${line} 100,100`);
  plot.querySelector('.peak').textContent = `Peak ${format(peak)}`;
}
