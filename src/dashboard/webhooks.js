// Each webhook receiver's state, and the replay.
import { call, change, session } from './api.js';
import { flagWebhooks } from './attention.js';
import { ask, code, element, note, report, rows, state, time } from './dom.js';

const section = document.getElementById('webhooks');

session.addEventListener('changed', () => rows(section, []));

function condition({ id, stoppedAt, retrying, lastError, lastErrorAt }) {
  if (id) return element('div', {}, state('bad', 'removed'), element('div', { className: 'hint' }, 'Replay its events to the new URL, and dismiss it.'));
  const label = stoppedAt ? state('bad', 'stopped') : retrying ? state('warn', 'retrying') : state('good', 'sending');
  return element('div', {}, label, element('div', { className: 'hint' }, lastError ? `${time(lastErrorAt)}: ${lastError}` : ''));
}

export async function refreshWebhooks() {
  try {
    const { receivers: current, removed } = await call('admin/webhooks');
    const receivers = [...current, ...removed];
    section.hidden = receivers.length === 0;
    rows(section, receivers, JSON.stringify, (receiver) => [
      code(receiver.url),
      condition(receiver),
      String(receiver.backlog),
      time(receiver.oldestUnsentAt),
      receiver.id
        ? element('button', { type: 'button', onclick: () => dismiss(receiver) }, 'Dismiss')
        : element('button', { type: 'button', ariaLabel: `Replay to ${receiver.url}`, onclick: () => replay(receiver) }, 'Replay'),
    ]);
    note(section, '');
    flagWebhooks(receivers);
  } catch (error) {
    note(section, `The receivers cannot be read. ${error.message}.`, true);
  }
}

async function dismiss({ id, url, backlog }) {
  if (!(await ask('confirm-dismiss', [['Receiver', code(url)], ['Unsent events', String(backlog)]]))) return;
  await report(section, change(`admin/webhooks/removed/${id}`, undefined, 'DELETE'), 'Dismissed.');
}

async function replay({ url }) {
  const answer = await ask('confirm-replay', [['Receiver', code(url)]]);
  if (!answer) return;
  const body = { url, since: new Date(`${answer.since}Z`).toISOString() };
  await report(section, change('admin/webhooks/replay', body), 'The replay has started.');
}
