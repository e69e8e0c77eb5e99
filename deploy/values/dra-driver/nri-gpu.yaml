# For nri-gpu's chart, beside NVIDIA's DRA driver, which gives out the GPUs itself.
devicePlugin:
  enabled: false
