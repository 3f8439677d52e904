// A month's statement. It reads every escrow, so it is worked out only when asked for.
import { LONG_TIMEOUT_MS, call, session } from './api.js';
import { element, filled, note, rows } from './dom.js';
import { download } from './download.js';
import { assetName } from './entries.js';
import { shape } from './plot.js';

const DRIVERS_PER_PAGE = 100;
const section = document.getElementById('statement');
const [form, plots, drivers, more] = ['form', '.pair', '#drivers', '#more-drivers'].map((selector) => section.querySelector(selector));

form.elements.zone.append(...[...new Set(['UTC', ...Intl.supportedValuesOf('timeZone')])].map((zone) => new Option(zone)));
form.elements.month.defaultValue = new Date().toISOString().slice(0, 7);

function clear(message = '', isError = false) {
  for (const table of [section, drivers]) rows(table, []);
  plots.replaceChildren();
  more.hidden = true;
  note(section, message, isError);
}

session.addEventListener('changed', () => clear());

/** When the zone's clocks first show this month. @param {number} year @param {number} month From 0. @param {string} timeZone */
function startOfMonth(year, month, timeZone) {
  const [utc, quarterHour] = [Date.UTC(year, month), 900_000];
  const monthAt = new Intl.DateTimeFormat('en', { timeZone, month: 'numeric' }).format;
  // Searching gets a clock change at midnight right too.
  let time = utc - 15 * 4 * quarterHour;
  while (Number(monthAt(time)) !== (month % 12) + 1) time += quarterHour;
  return new Date(time).toISOString();
}

function chosen() {
  const { month: name, zone } = filled(form);
  const [year, month] = name.split('-').map(Number);
  const period = new URLSearchParams({ from: startOfMonth(year, month - 1, zone), to: startOfMonth(year, month, zone) });
  return { name, zone, period, days: new Date(year, month, 0).getDate() };
}

function plot(figures, { name, zone, days }) {
  const values = figures.held.map(Number);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const line = values.map((value, day) => `${(100 * day) / days},${100 - (100 * (value - low)) / (high - low || 1)}`).join(' ');
  const picture = document.querySelector('#releases svg').cloneNode();
  picture.ariaLabel = `${figures.asset} held, from ${figures.opening} to ${figures.closing}`;
  picture.append(shape('polygon', `0,100 ${line} 100,100`), shape('polyline', line));
  const span = (text) => element('span', {}, text);
  return element('div', { className: 'plot' },
    element('header', {}, element('h3', {}, `${figures.asset} held`), span(`Peak ${figures.held[values.indexOf(high)] ?? 0}`)),
    picture,
    element('footer', {}, span(`${name}-01`), span(zone), span(`${name}-${days}`)));
}

/** Adds a page of drivers to those `shown`. */
async function load(choice, cursor = '', shown = []) {
  const query = `${choice.period}&steps=${choice.days}&groupBy=driver&limit=${DRIVERS_PER_PAGE}&cursor=${cursor}`;
  const { assets, groups, nextCursor, unreadable, unreadableIds } = await call(`admin/statement?${query}`, { timeout: LONG_TIMEOUT_MS });
  rows(section, assets, JSON.stringify, (it) => [assetName(it), it.opening, it.funded, it.released, it.refunded, it.fees, it.adjustments, it.closing]);
  plots.replaceChildren(...assets.map((figures) => plot(figures, choice)));
  const earnings = [...shown, ...groups.flatMap(({ id, assets: own }) => own.map((figures) => ({ id, ...figures })))];
  rows(drivers, earnings, JSON.stringify, (it) => [it.id ?? 'No driver', assetName(it), it.released, it.fees, it.adjustments, it.closing]);
  Object.assign(more, { hidden: !nextCursor, onclick: () => whileBusy(more, load(choice, nextCursor, earnings)) });
  const leftOut = unreadable && `Escrows left out, wholly or in part, because their amount, shares or dates are not known: ${unreadable} (${unreadableIds.join(', ')}).`;
  note(section, leftOut || (assets.length ? '' : 'No money was held or moved in this month.'), unreadable > 0);
}

async function whileBusy(button, work) {
  button.disabled = true;
  await work.catch((error) => clear(`${error.message}.`, true));
  button.disabled = false;
}

form.onsubmit = (event) => {
  event.preventDefault();
  clear('Adding up…');
  whileBusy(event.submitter, load(chosen()));
};

document.getElementById('movements').onclick = ({ target }) => {
  if (form.reportValidity()) download(target, `admin/movements.csv?${chosen().period}`, `movements-${chosen().name}.csv`);
};
