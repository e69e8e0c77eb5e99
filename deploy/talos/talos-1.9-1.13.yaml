# For the GPU nodes of Talos 1.9.2 to 1.13. Applying it reboots the node.
# If the machine config already has 20-customization.part, add the two lines to that file instead.
machine:
  kernel:
    modules:
      - name: nvidia
      - name: nvidia_uvm
      - name: nvidia_drm
      - name: nvidia_modeset
  files:
    - path: /etc/cri/conf.d/20-customization.part
      op: create
      content: |
        [plugins."io.containerd.nri.v1.nri"]
          disable = false
