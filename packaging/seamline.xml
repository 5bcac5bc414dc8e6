<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-seamline-plan+json">
    <comment>Seamline plan</comment>
    <sub-class-of type="application/json"/>
    <icon name="seamline"/>
    <glob pattern="*.plan.json"/>
    <magic priority="60">
      <match type="string" value="&quot;seamline-plan&quot;" offset="0:64"/>
    </magic>
  </mime-type>
  <mime-type type="application/x-pytorch-export">
    <comment>Exported PyTorch model</comment>
    <sub-class-of type="application/zip"/>
    <icon name="seamline"/>
    <glob pattern="*.pt2"/>
  </mime-type>
</mime-info>
