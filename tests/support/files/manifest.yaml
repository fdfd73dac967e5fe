apiVersion: batch/v1
kind: Job
metadata:
  generateName: finetune-
  namespace: research
  labels: {app.kubernetes.io/name: finetune}
spec:
  parallelism: 2
  completions: 2
  backoffLimit: 0
  activeDeadlineSeconds: 5400
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      imagePullSecrets: [{name: registry}]
      tolerations: [{key: dedicated, operator: Exists}]
      containers:
      - {name: proxy, image: proxy}
      - name: train
        image: registry.example.com/train:1.4
        command: [python, train.py]
        args: [--lr, $(LR), --price, $$5, $(nproc), $(POD)]
        workingDir: /src
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 8, memory: 32Gi}
        envFrom: [{secretRef: {name: wandb}}]
        env:
        - {name: LR, value: 3e-4}
        - {name: EMPTY}
        - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        volumeMounts:
        - {name: data, mountPath: /data, subPath: imagenet}
        - {name: shm, mountPath: /dev/shm}
        - {name: keys, mountPath: /keys, readOnly: true}
        - {name: settings, mountPath: /etc/train}
      volumes:
      - {name: data, persistentVolumeClaim: {claimName: datasets}}
      - {name: shm, emptyDir: {medium: Memory}}
      - {name: keys, secret: {secretName: ssh}}
      - {name: settings, configMap: {name: settings}}
