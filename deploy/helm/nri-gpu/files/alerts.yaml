groups:
  - name: nri-gpu
    rules:
      - alert: NRIGPUDown
        expr: max by (node) (up{job="nri-gpu"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: nri-gpu does not answer on {{ $labels.node }}, so containers may start without their GPUs.
      - alert: NRIGPUDisconnected
        expr: max by (node) (nri_gpu_connected) == 0 unless on (node) nri_gpu_findings{code=~"no-gpu|nri-off"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: nri-gpu is not connected to containerd on {{ $labels.node }}, so containers start without their GPUs.
      - alert: NRIGPUDriverUnusable
        expr: max by (node, code) (nri_gpu_findings{severity="error", code!~"no-gpu|nri-unavailable|gpus-not-offered|two-allocators"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: GPU containers are refused on {{ $labels.node }} ({{ $labels.code }}). Run kubectl nri-gpu doctor.
      - alert: NRIGPULost
        expr: max by (node) (nri_gpu_gpus{source="pci"}) > max by (node) (nri_gpu_gpus{source="nvml"} > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A GPU of {{ $labels.node }} cannot be used. Run kubectl nri-gpu doctor.
      - alert: NRIGPUUnhealthy
        expr: max by (node, uuid, xid, meaning, action) (nri_gpu_unhealthy) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} is withdrawn: {{ if $labels.xid }}Xid {{ $labels.xid }}, {{ end }}{{ $labels.meaning }}. Action: {{ $labels.action }}."
      - alert: NRIGPUNotOffered
        expr: max by (node) (nri_gpu_findings{code="gpus-not-offered"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No GPU of {{ $labels.node }} is offered to the kubelet, so pods that ask for one stay Pending. Run kubectl nri-gpu doctor.
      - alert: NRIGPUTwoAllocators
        expr: max by (node) (nri_gpu_findings{code="two-allocators"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Two programs give out the GPUs of {{ $labels.node }}, so one GPU can go to two pods. nri-gpu doctor names the value to set.
      - alert: NRIGPUOtherProgram
        expr: max by (node, code) (nri_gpu_findings{code=~"cdi-spec-broken|validator-clash"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Another GPU program on {{ $labels.node }} is set up wrongly or is stale ({{ $labels.code }}). Run kubectl nri-gpu doctor.
      - alert: NRIGPUMissedContainers
        expr: max by (node) (nri_gpu_missed_containers) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Containers on {{ $labels.node }} lack their GPUs. nri-gpu doctor names them.
      - alert: NRIGPURefusals
        expr: sum by (node, reason) (increase(nri_gpu_refusals_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Containers keep being refused on {{ $labels.node }} ({{ $labels.reason }}). Their pods' events say why.
      - alert: NRIGPUTooHot
        expr: max by (node, gpu, UUID) (DCGM_FI_DEV_GPU_TEMP{job="nri-gpu"}) >= 90 or max by (node, gpu, UUID) (max_over_time(nri_gpu_thermal_slowdown[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is too hot. Check its fans and its airflow, or lower its power limit.
      - alert: NRIGPUHeldIdle
        expr: min by (node, gpu, UUID, mig, holder_namespace, holder_pod) (min_over_time(nri_gpu_held_idle[5m])) == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.holder_namespace }}/{{ $labels.holder_pod }} has held GPU {{ $labels.gpu }} of {{ $labels.node }} for 4 hours, and given it no work."
