defaults:
  gpu: none # with 24GB+, Trainer uses the GPU
  # The whole repository also has the weights for four other frameworks.
  inputs:
    base/config.json: hf://distilbert/distilgpt2/config.json
    base/model.safetensors: hf://distilbert/distilgpt2/model.safetensors
    base/tokenizer.json: hf://distilbert/distilgpt2/tokenizer.json
    base/tokenizer_config.json: hf://distilbert/distilgpt2/tokenizer_config.json
jobs:
  tokenise:
    code: [tokenise.py]
    inputs: [text]
    run: python tokenise.py
    outputs: [tokens.json]
  train:
    needs: [tokenise]
    each: {LR: [1e-4, 3e-4], STEPS: [10, 40]}
    machines: 1
    code: [finetune.py]
    run: python finetune.py $LR $STEPS
    outputs: [model]
    metrics: [model/losses.json]
  report:
    needs: [train]
    code: [report.py]
    run: python report.py train | tee report.txt
    outputs: [report.txt]
