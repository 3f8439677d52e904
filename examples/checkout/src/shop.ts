// Stands in for your backend, which signs the customer in and knows their orders.

export interface Order {
  serviceUrl: string;
  rpcUrl: string;
  token: string;
  deliveryId: string;
  amount: string;
  asset: string;
}

/** The order that the page's address names. A broken link gives none, since a new order could be paid by mistake. */
export async function loadOrder(): Promise<Order | undefined> {
  const id = new URLSearchParams(location.search).get('order');
  if (!id) return undefined;

  const reply = await fetch(`shop/orders/${encodeURIComponent(id)}`);
  if (reply.status === 404) return undefined;
  if (!reply.ok) throw new Error(`The shop answered ${reply.status}`);
  return reply.json();
}
