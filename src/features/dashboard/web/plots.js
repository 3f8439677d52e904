// Line charts, and the two live ones, from the differences between readings of /metrics.
import { reach } from './api.js';
import { card, hint } from './parts.js';
import { useReading } from './reading.js';
import { html, useRef } from './vendor.js';

/** @typedef {{at: number, releases: number, waited: number, waits: number}} Sample */

const WINDOW_MS = 120_000;
/** Readings further apart than this leave a gap. */
const MAX_STEP_MS = 6000;

/** @param {string} description @param {{x: number, y: number}[][]} lines Each `x` is from 0 to 1. */
export function chart(description, lines) {
  const values = lines.flat().map(({ y }) => y);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const shapes = lines.map((line) => {
    const points = line.map(({ x, y }) => `${x},${1 - (y - low) / (high - low || 1)}`).join(' ');
    return html`<polygon points="${line[0]?.x},1 ${points} ${line.at(-1)?.x},1" /><polyline points=${points} />`;
  });
  return html`<svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img" aria-label=${description}>${shapes}</svg>`;
}

/** @returns {Promise<Sample>} */
async function sample() {
  const lines = (await (await reach('metrics')).text()).split('\n');
  const value = (/** @type {string} */ series) =>
    Number(lines.find((it) => it.startsWith(`${series} `))?.slice(series.length));
  return {
    at: performance.now(),
    releases: value('escrow_operations_total{action="release",outcome="success"}'),
    waited: value('escrow_lock_wait_seconds_sum'),
    waits: value('escrow_lock_wait_seconds_count'),
  };
}

/** @param {string} id @param {string} title @param {string} unit @param {(Sample | null)[]} samples
 * @param {(before: Sample, after: Sample) => number} measure */
function plot(id, title, unit, samples, measure) {
  /** @type {{x: number, y: number}[][]} */
  const lines = [[]];
  samples.forEach((after, position) => {
    const before = samples[position - 1];
    // Counters fall when the instance restarts.
    if (
      before &&
      after &&
      after.at - before.at < MAX_STEP_MS &&
      after.releases >= before.releases &&
      after.waits >= before.waits
    ) {
      lines.at(-1)?.push({ x: 1 - (performance.now() - after.at) / WINDOW_MS, y: measure(before, after) });
    } else lines.push([]);
  });
  const format = (/** @type {number} */ y) => y.toLocaleString('en', { maximumFractionDigits: y < 100 ? 1 : 0 }) + unit;
  const [now, values] = [lines.at(-1)?.at(-1), lines.flat().map(({ y }) => y)];
  const highest = values.length ? ` Highest reading: ${format(Math.max(...values))}` : '';
  const body = [
    chart(
      `${title} over the last two minutes`,
      lines.filter((line) => line.length),
    ),
    hint(`Last 2 minutes, this instance.${highest}`),
  ];
  return card(id, title, body, html`<strong>${now ? format(now.y) : '–'}</strong>`);
}

export function Activity() {
  const kept = useRef(/** @type {(Sample | null)[]} */ ([]));
  const { data = [] } = useReading('metrics', async () => {
    const all = [...kept.current, await sample().catch(() => null)];
    kept.current = all.slice(all.findIndex((it) => it && performance.now() - it.at <= WINDOW_MS));
    return kept.current;
  });
  return html`<div class="pair">
    ${plot('releases', 'Releases per second', '', data, (a, b) => (1000 * (b.releases - a.releases)) / (b.at - a.at))}
    ${plot('lock-wait', 'Mean lock wait', ' ms', data, (a, b) => (1000 * (b.waited - a.waited)) / (b.waits - a.waits || Infinity))}
  </div>`;
}
