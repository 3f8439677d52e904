// What the page shows.
import type { Order } from './shop.js';

export interface Screen {
  /** How many of the three steps are done. */
  done: 0 | 1 | 2 | 3;
  text: string;
  problem?: { advice: string; detail: string };
  action?: { label: string; run: () => void };
}

export function element<Kind extends HTMLElement>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`The page lacks #${id}`);
}

export const priceOf = ({ amount, asset }: Order) => `${amount} ${asset}`;

export function write(id: string, text = ''): void {
  element(id, HTMLElement).textContent = text;
}

export function show({ done, text, problem, action }: Screen): void {
  for (const [index, step] of [...element('steps', HTMLElement).children].entries()) {
    step.classList.toggle('done', index < done);
    step.ariaCurrent = index === done ? 'step' : null;
  }
  write('status', text);
  write('advice', problem?.advice);
  write('detail', problem?.detail);
  element('problem', HTMLElement).hidden = !problem;

  const button = element('action', HTMLButtonElement);
  button.hidden = !action;
  button.textContent = action?.label ?? '';
  button.onclick = action?.run ?? null;
}
