"""The program that carries one drive's blocks to another host, over TLS.

The privileged daemon starts it with the descriptors that it needs. It gives up root
before it reads anything from the network.
"""
