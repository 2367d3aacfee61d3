defaults: {intent: capture-7b}
jobs:
  train:
    each: {LR: [0.1, 0.01]}
    machines: 1
    code: [train.py]
    run: python3 train.py
    outputs: [out]
  report:
    needs: [train]
    run: wc -c train/*/out/weights.json >sizes.txt
