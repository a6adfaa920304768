# A strategic merge patch for Antrea's DaemonSet, v1.2 and 2.x alike. Set `image` first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: antrea-agent
  namespace: kube-system
spec:
  # A node changes switches with a reboot, so no pod is replaced until it is deleted.
  updateStrategy:
    type: OnDelete
    rollingUpdate: null
  template:
    spec:
      containers:
        - name: antrea-ovs
          image: registry.example.com/vswitch-antrea:0.1.0
          args: []
          # env:
          #   - name: VSWITCHD_OPTIONS
          #     value: --metrics 0.0.0.0:9310
          #   - name: VSWITCH_CONFIG
          #     value: |
          #       [switch]
          #       pmd_cpu_mask = "0xc"
          lifecycle:
            preStop:
              exec:
                command: [await_uplink_release]
          volumeMounts:
            # As in Antrea's manifest. The database and the saved flows and connections are kept
            # here, so it must outlive the pod.
            - name: host-var-run-antrea
              mountPath: /var/run/openvswitch
              subPath: openvswitch
          securityContext:
            capabilities:
              # Antrea's four, and NET_RAW for packet sockets.
              add: [IPC_LOCK, NET_ADMIN, NET_RAW, SYS_ADMIN, SYS_NICE]
