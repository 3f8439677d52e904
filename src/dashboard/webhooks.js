// Each webhook receiver's state, and the replay.
import { call, change, session } from './api.js';
import { flagWebhooks } from './attention.js';
import { ask, code, element, note, report, rows, state, time } from './dom.js';

const section = document.getElementById('webhooks');

session.addEventListener('changed', () => rows(section, []));

function condition({ stoppedAt, retrying, lastError, lastErrorAt }) {
  const label = stoppedAt ? state('bad', 'stopped') : retrying ? state('warn', 'retrying') : state('good', 'sending');
  return element('div', {}, label, element('div', { className: 'hint' }, lastError ? `${time(lastErrorAt)}: ${lastError}` : ''));
}

export async function refreshWebhooks() {
  try {
    const { receivers } = await call('admin/webhooks');
    section.hidden = receivers.length === 0;
    rows(section, receivers, JSON.stringify, (receiver) => [
      code(receiver.url),
      condition(receiver),
      String(receiver.backlog),
      time(receiver.oldestUnsentAt),
      element('button', { type: 'button', ariaLabel: `Replay to ${receiver.url}`, onclick: () => replay(receiver) }, 'Replay'),
    ]);
    note(section, '');
    flagWebhooks(receivers);
  } catch (error) {
    note(section, `The receivers cannot be read. ${error.message}.`, true);
  }
}

async function replay({ url }) {
  const answer = await ask('confirm-replay', [['Receiver', code(url)]]);
  if (!answer) return;
  const body = { url, since: new Date(`${answer.since}Z`).toISOString() };
  await report(section, change('admin/webhooks/replay', body), 'The replay has started.');
}
