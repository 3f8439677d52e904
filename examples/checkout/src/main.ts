import { explain } from './advice.js';
import { Checkout } from './checkout.js';
import { openOrder } from './shop.js';
import { priceOf, show, write } from './view.js';

try {
  const order = await openOrder();
  write('price', priceOf(order.terms));
  new Checkout(order).resume();
} catch (error) {
  show({ done: 0, text: 'Your order did not load.', problem: explain(error) });
}
