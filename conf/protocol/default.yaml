# The dataset's own protocol, else the method's, else one_vs_rest.
name: ${oc.select:dataset.protocol,${oc.select:method.protocol,one_vs_rest}}
