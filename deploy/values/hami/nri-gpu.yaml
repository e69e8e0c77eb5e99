# For nri-gpu's chart, beside HAMi in the namespace hami.
# HAMi's device plugin and monitor get their GPUs by NVIDIA_VISIBLE_DEVICES=all, which needs trust.
trustedNamespaces: [hami]
devicePlugin:
  enabled: false
