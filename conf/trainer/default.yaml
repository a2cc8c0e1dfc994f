accelerator: auto # cpu or cuda
devices: 1 # on each node
num_nodes: 1 # more need hydra/launcher=slurm
loader_workers: auto # none beside a CPU, which the detector keeps busy
cache_gb: 20 # for clips and frozen features that are needed again; 0 keeps none
cache_folder: null # by default a private one among the temporary files
