// Stands in for your backend, which signs the customer in and makes the delivery.
import type { Funding } from './escrow.js';

export interface Order {
  serviceUrl: string;
  token: string;
  terms: Funding;
}

export async function postToStandIn<Reply>(path: string, body: object): Promise<Reply> {
  const headers = { 'Content-Type': 'application/json' };
  const reply = await fetch(path, { method: 'POST', headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(`${path} answered ${reply.status}`);
  return reply.json();
}

/** The order that the page's address names, or a new one. The address then leads back to it. */
export async function openOrder(): Promise<Order> {
  const deliveryId = new URLSearchParams(location.search).get('order');
  const order = await postToStandIn<Order>('shop/order', { deliveryId });
  history.replaceState(null, '', `?order=${order.terms.deliveryId}`);
  return order;
}
