obj-y += access.o
obj-y += label.o
obj-y += ops.o
obj-y += platform.o
obj-y += seal.o
obj-y += sleep.o

# This folder is built inside FLASK's, and shares its generated headers.
CFLAGS-y += -iquote $(objtree)/xsm/flask/include
CFLAGS-y += -I$(srctree)/xsm/flask/include
