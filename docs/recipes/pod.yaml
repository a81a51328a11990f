# The init container copies the resources into a volume, so the task's own image needs nothing of dcache-p2p.
apiVersion: v1
kind: Pod
metadata:
  name: task
spec:
  restartPolicy: Never
  initContainers:
    - name: fetch
      image: registry.example/dcache-p2p:0.1.0
      args:
        - fetch
        - --socket=/run/dcache-p2p/agent.sock
        - --copy
        - --dir=/resources
        - --archives=https://example.org/env.tgz#env
      volumeMounts:
        - { name: socket, mountPath: /run/dcache-p2p, readOnly: true }
        - { name: cache, mountPath: /var/cache/dcache-p2p, readOnly: true }
        - { name: resources, mountPath: /resources }
  containers:
    - name: task
      image: debian:12-slim
      command: [ls, /resources/env]
      volumeMounts:
        - { name: resources, mountPath: /resources }
  volumes:
    - name: socket
      hostPath: { path: /run/dcache-p2p, type: Directory }
    - name: cache
      hostPath: { path: /var/cache/dcache-p2p, type: Directory }
    - name: resources
      emptyDir: {}
