rule_files: [../../../deploy/helm/nri-gpu/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nri-gpu", node="down"}', values: 0+0x30}
      - {series: 'up{job="nri-gpu", node="good"}', values: 1+0x30}
      - {series: 'nri_gpu_connected{node="good"}', values: 1+0x30}
      - {series: 'nri_gpu_connected{node="away"}', values: 0+0x30}
      - {series: 'nri_gpu_connected{node="cpu"}', values: 0+0x30}
      - {series: 'nri_gpu_findings{node="cpu", code="no-gpu", severity="error"}', values: 1+0x30}
      - {series: 'nri_gpu_findings{node="bad", code="version-mismatch", severity="error"}', values: 1+0x30}
      - {series: 'nri_gpu_gpus{node="good", source="pci"}', values: 2+0x30}
      - {series: 'nri_gpu_gpus{node="good", source="nvml"}', values: 2+0x30}
      - {series: 'nri_gpu_gpus{node="bad", source="pci"}', values: 2+0x30}
      - {series: 'nri_gpu_gpus{node="bad", source="nvml"}', values: 0+0x30}
      - {series: 'nri_gpu_gpus{node="lost", source="pci"}', values: 2+0x30}
      - {series: 'nri_gpu_gpus{node="lost", source="nvml"}', values: 1+0x30}
      - {series: 'nri_gpu_missed_containers{node="good"}', values: 0+0x30}
      - {series: 'nri_gpu_missed_containers{node="away"}', values: 3+0x30}
      - {series: 'nri_gpu_refusals_total{node="good", reason="malformed"}', values: 7+0x30}
      - {series: 'nri_gpu_refusals_total{node="bad", reason="driver-unusable"}', values: 0+4x30}
      - {series: 'nri_gpu_connected{node="no-nri"}', values: 0+0x30}
      - {series: 'nri_gpu_findings{node="no-nri", code="nri-off", severity="warning"}', values: 1+0x30}
      - {series: 'nri_gpu_findings{node="idle", code="gpus-not-offered", severity="error"}', values: 1+0x30}
      - {series: 'nri_gpu_unhealthy{node="lost", uuid="GPU-a", xid="79", meaning="the GPU has fallen off the bus", action="reboot the node"}', values: 1+0x30}
      - {series: 'nri_gpu_findings{node="pair", code="two-allocators", severity="error"}', values: 1+0x30}
      - {series: 'nri_gpu_findings{node="pair", code="cdi-spec-broken", severity="warning"}', values: 1+0x30}
    alert_rule_test:
      - alertname: NRIGPUUnhealthy
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, node: lost, uuid: GPU-a, xid: "79", meaning: the GPU has fallen off the bus, action: reboot the node}
            exp_annotations: {summary: "GPU-a on lost is withdrawn: Xid 79, the GPU has fallen off the bus. Action: reboot the node."}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NRIGPUDown", node="down"}', value: 1}
          - {labels: '{alertname="NRIGPUDisconnected", node="away"}', value: 1}
          - {labels: '{alertname="NRIGPUDriverUnusable", node="bad"}', value: 1}
          - {labels: '{alertname="NRIGPULost", node="lost"}', value: 1}
          - {labels: '{alertname="NRIGPUUnhealthy", node="lost"}', value: 1}
          - {labels: '{alertname="NRIGPUNotOffered", node="idle"}', value: 1}
          - {labels: '{alertname="NRIGPUTwoAllocators", node="pair"}', value: 1}
          - {labels: '{alertname="NRIGPUOtherProgram", node="pair"}', value: 1}
          - {labels: '{alertname="NRIGPUMissedContainers", node="away"}', value: 1}
          - {labels: '{alertname="NRIGPURefusals", node="bad"}', value: 1}
  - name: heat
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="nri-gpu", node="n", gpu="0", UUID="hot"}', values: 91x20}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="nri-gpu", node="n", gpu="1", UUID="warm"}', values: 85x20}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="dcgm-exporter", gpu="0", UUID="not-ours"}', values: 95x20}
      - {series: 'nri_gpu_thermal_slowdown{node="n", gpu="1", UUID="warm"}', values: 0x3 1 0x15}
      - {series: 'nri_gpu_thermal_slowdown{node="n", gpu="2", UUID="slowed"}', values: 1 0 1 1 0 1 1 0 1 1 1 0 1}
    alert_rule_test:
      - {eval_time: 9m, alertname: NRIGPUTooHot}
      - eval_time: 12m
        alertname: NRIGPUTooHot
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", gpu: "0", UUID: hot}
            exp_annotations: {summary: "GPU 0 of n is too hot. Check its fans and its airflow, or lower its power limit."}
          - exp_labels: {severity: warning, node: "n", gpu: "2", UUID: slowed}
            exp_annotations: {summary: "GPU 2 of n is too hot. Check its fans and its airflow, or lower its power limit."}
  - name: held and idle, across a rollout of nri-gpu
    interval: 1m
    input_series:
      - {series: 'nri_gpu_held_idle{instance="old", node="n", gpu="0", UUID="a", holder_namespace="ml", holder_pod="forgotten"}', values: 1x100 stale}
      - {series: 'nri_gpu_held_idle{instance="new", node="n", gpu="0", UUID="a", holder_namespace="ml", holder_pod="forgotten"}', values: _x103 1x200}
      - {series: 'nri_gpu_held_idle{node="n", gpu="1", UUID="b", holder_namespace="ml", holder_pod="worked-once"}', values: 1x100 0 1x200}
    alert_rule_test:
      - {eval_time: 3h59m, alertname: NRIGPUHeldIdle}
      - eval_time: 4h1m
        alertname: NRIGPUHeldIdle
        exp_alerts:
          - exp_labels: {severity: info, node: "n", gpu: "0", UUID: a, holder_namespace: ml, holder_pod: forgotten}
            exp_annotations: {summary: "ml/forgotten has held GPU 0 of n for 4 hours, and given it no work."}
