rbac:
  # false if Fairway manages only other clusters: the workers then get no rights and no token here.
  create: true
  # That of this cluster in the platform file: native, kueue or volcano.
  queueing: native
