// @ts-check
// From many short rounds to one figure, and how far it can be trusted.

/** How many replies took each number of milliseconds. @typedef {Record<string, number>} Histogram */

/** Of a normal distribution, 95% lies within this many standard errors. */
const ERRORS_IN_INTERVAL = 1.96;

export const sum = (/** @type {number[]} */ values) => values.reduce((total, value) => total + value, 0);
export const mean = (/** @type {number[]} */ values) => sum(values) / values.length;

/** The geometric mean of each round's ratio, with its 95% interval. @param {number[]} ours @param {number[]} theirs */
export function pairedRatio(ours, theirs) {
  const logs = ours.map((value, round) => Math.log(value / theirs[round]));
  const middle = mean(logs);
  const error = Math.sqrt(sum(logs.map((log) => (log - middle) ** 2)) / (logs.length - 1) / logs.length);
  return `${Math.exp(middle).toFixed(3)}× ± ${(ERRORS_IN_INTERVAL * error * 100).toFixed(1)}%`;
}

export const countOf = (/** @type {Histogram[]} */ histograms) => sum(histograms.flatMap(Object.values));

/** The milliseconds within which this share of the replies came. @param {Histogram[]} histograms @param {number} share */
export function percentile(histograms, share) {
  const counts = histograms.flatMap(Object.entries).sort(([one], [other]) => Number(one) - Number(other));
  let left = countOf(histograms) * share;
  for (const [milliseconds, count] of counts) {
    left -= count;
    if (left <= 0) return Number(milliseconds);
  }
  return 0;
}
