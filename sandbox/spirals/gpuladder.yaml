defaults: {intent: capture-7b, linger: 1h}
jobs:
  data:
    code: [make_data.py]
    run: python3 make_data.py
    outputs: [points.json]
  train:
    needs: [data]
    each: {LR: [0.003, 0.03, 0.3], WIDTH: [6, 16]}
    machines: 1
    code: [train.py]
    run: python3 train.py
    outputs: [out]
  report:
    needs: [train]
    code: [report.py]
    run: python3 report.py >best.txt
    outputs: [best.txt]
