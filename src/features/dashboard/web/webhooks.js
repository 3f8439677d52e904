// Each webhook receiver's state, and the replay.
import { change, read } from './api.js';
import { ask } from './dialog.js';
import { badge, button, card, code, facts, field, hint, progress, table } from './parts.js';
import { useReading } from './reading.js';
import { isAdmin } from './session.js';
import { time, utc } from './words.js';

/** @import {Receiver, Removed} from './types.js' */

export const useWebhooks = () =>
  useReading('webhooks', async () => {
    if (!isAdmin()) return [];
    const { receivers, removed } = await read('admin/webhooks');
    return [...receivers, ...removed];
  });

/** @param {Receiver | Removed} receiver */
function condition(receiver) {
  if ('id' in receiver) return [badge('bad', 'removed'), hint('Replay its events to the new URL, and dismiss it.')];
  const { stoppedAt, retrying, lastError, lastErrorAt } = receiver;
  return [
    stoppedAt ? badge('bad', 'stopped') : retrying ? badge('warn', 'retrying') : badge('good', 'sending'),
    hint(lastError && `${time(lastErrorAt)}: ${lastError}`),
  ];
}

/** @param {Removed} receiver */
const dismiss = ({ id, url, backlog }) =>
  ask({
    title: 'Give up these events?',
    about: facts([
      ['Receiver', code(url)],
      ['Unsent events', String(backlog)],
    ]),
    action: 'Give them up',
    isGrave: true,
    submit: () =>
      change('admin/webhooks/removed/{receiverId}', { receiverId: id }).then(() => 'The receiver is dismissed.'),
  });

/** @param {Receiver} receiver @param {(Receiver | Removed)[]} all A removed receiver's events are owed to a new one. */
function replay(receiver, all) {
  const { url } = receiver;
  const [oldest] = all.flatMap((it) => ((it === receiver || 'id' in it) && it.oldestUnsentAt) || []).sort();
  ask({
    title: 'Send events again?',
    about: facts([
      ['Receiver', code(url)],
      ['Oldest unsent event', utc(oldest) ?? 'None'],
    ]),
    fields: field('Since (UTC)', 'since', {
      type: 'datetime-local',
      step: 1,
      required: true,
      defaultValue: oldest?.slice(0, 19),
    }),
    action: 'Send again',
    async submit({ since }) {
      await change('admin/webhooks/replay', {}, { url, since: new Date(`${since}Z`).toISOString() });
      return `The replay to ${url} has started.`;
    },
  });
}

/** @param {ReturnType<typeof useWebhooks>} reading */
export function webhooksCard({ data: all = [], error }) {
  const list = table(all, (it) => ('id' in it ? it.id : it.url), {
    Receiver: (it) => code(it.url),
    State: condition,
    Unsent: (it) => String(it.backlog),
    'Oldest (UTC)': (it) => time(it.oldestUnsentAt),
    '': (it) =>
      'id' in it
        ? button('Dismiss', () => dismiss(it))
        : button('Replay', () => replay(it, all), { 'aria-label': `Replay to ${it.url}` }),
  });
  return (list || error) && card('webhooks', 'Webhooks', [progress({ data: all, error }), list]);
}
