# An agent on every node. The headless service's name stands for all of them, and so is their list of seeds.
apiVersion: v1
kind: Service
metadata:
  name: dcache-p2p
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: dcache-p2p }
  ports:
    - { name: control, port: 7400 }
    - { name: blocks, port: 7401 }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dcache-p2p
spec:
  selector:
    matchLabels: { app: dcache-p2p }
  template:
    metadata:
      labels: { app: dcache-p2p }
    spec:
      automountServiceAccountToken: false
      # A stopping agent hands its locked files on, for up to its --drain-timeout of five minutes.
      terminationGracePeriodSeconds: 315
      # A task may run on any node, and those with GPUs are usually tainted.
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/dcache-p2p:0.1.0
          args:
            - agent
            - --key-file=/etc/dcache-p2p-key/cluster.key
            - --peers=dcache-p2p
            - --cache-dir=/var/cache/dcache-p2p
            - --socket=/run/dcache-p2p/agent.sock
            - --quota=50GiB
            - --metrics-listen=0.0.0.0:7402
          env:
            - name: DCACHE_P2P_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          readinessProbe:
            httpGet: { path: /readyz, port: 7402 }
          livenessProbe:
            httpGet: { path: /healthz, port: 7402 }
            initialDelaySeconds: 60
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /etc/dcache-p2p-key, readOnly: true }
            - { name: cache, mountPath: /var/cache/dcache-p2p }
            - { name: socket, mountPath: /run/dcache-p2p }
      volumes:
        - name: key
          secret: { secretName: dcache-p2p, defaultMode: 256 } # 0400
        - name: cache
          hostPath: { path: /var/cache/dcache-p2p, type: DirectoryOrCreate }
        - name: socket
          hostPath: { path: /run/dcache-p2p, type: DirectoryOrCreate }
