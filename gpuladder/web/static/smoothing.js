/** A moving average whose weights fall by `keep` with each point back. They are scaled to add up to one, so the
 *  first values are not pulled towards zero. A null stays a gap, and does not count. */
export function smoothed(values, keep) {
  let sum = 0;
  let weight = 0;
  return values.map((value) => {
    if (value === null) return null;
    sum = sum * keep + value;
    weight = weight * keep + 1;
    return sum / weight;
  });
}
