defaults:
  - command
  - _self_
  - dataset: null

action: null # download or check: the first word after "cidet data"
dataset:
  name: null
  root: null # the folder that holds the corpus, or is to

mirror: null # a base address that serves the archives under their official names
accept_checksums: [] # such as [md5:...], for an archive whose checksum you have confirmed yourself

hydra:
  help:
    header: |-
      Fetch, verify and unpack a corpus, or decode every clip and list the bad ones.

        cidet data download dataset=asvspoof2019 dataset.root=DIR
        cidet data check dataset=asvspoof2019 dataset.root=DIR
