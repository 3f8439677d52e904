import { explain } from './advice.js';
import { Checkout } from './checkout.js';
import { loadOrder } from './shop.js';
import { priceOf, show, write } from './view.js';

try {
  const order = await loadOrder();
  if (order) {
    write('title', `Order ${order.deliveryId}`);
    write('price', priceOf(order));
    new Checkout(order).resume();
  } else {
    const problem = { advice: 'Open the order from your account. If you have paid, do not order again.', detail: '' };
    show({ done: 0, text: 'This link does not lead to an order.', problem });
  }
} catch (error) {
  const action = { label: 'Try again', run: () => location.reload() };
  show({ done: 0, text: 'Your order did not load.', problem: explain(error), action });
}
